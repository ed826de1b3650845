from gatecast_stages.errors import reason_of


def test_a_long_error_keeps_its_start_and_its_cause_in_whole_words():
    text = "Conversion failed:\n" + "  in a frame of the stack\n" * 100 + "the op has no kernel"
    reason = reason_of(ValueError(text))
    assert reason.startswith("Conversion failed: in a frame")
    assert reason.endswith("the op has no kernel")
    assert len(reason) < 410
    assert set(reason.split()) <= {*text.split(), "..."}


def test_an_empty_error_says_so():
    assert reason_of(AssertionError()) == "no reason given"

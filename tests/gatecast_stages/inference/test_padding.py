import numpy as np
import pytest

from gatecast_stages.artifact import Signature, TensorSpec
from gatecast_stages.inference.text_padding import without_padding

TOKENS, LOGITS = np.ones((1, 4, 2), np.float32), np.ones((1, 4), np.float32)


def compared(mask, name="attention_mask"):
    spec = TensorSpec(name=name, dtype="int64", shape=(1, 4))
    signature = Signature(inputs=(spec,), outputs=())
    return without_padding([TOKENS, LOGITS], [np.array([mask])], signature)


def test_only_the_padding_of_a_vector_per_token_is_left_out():
    tokens, logits = compared([1, 1, 1, 0])
    assert tokens[0, :, 0].tolist() == [1, 1, 1, 0] and tokens.dtype == np.float32
    assert logits is LOGITS


@pytest.mark.parametrize(
    ("mask", "name"),
    [([0, 0, 0, 0], "attention_mask"), ([0, 0, 0, -1e9], "attention_mask"), ([1, 0, 0, 0], "x")],
)
def test_anything_else_is_compared_whole(mask, name):
    assert compared(mask, name)[0] is TOKENS

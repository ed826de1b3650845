"""What a hub model's head says about its outputs."""

from typing import Any

_POSITION_HEADS = (
    "ForCausalLM", "LMHeadModel", "ForMaskedLM", "ForConditionalGeneration",
    "ForTokenClassification", "ForCTC",
)  # fmt: skip
"""Their logits score classes at each token or frame."""
_PROBLEMS = {"multi_label_classification": "map", "regression": "regression"}


def kinds_of(head: str, config: Any) -> dict[str, str]:
    """Gives the kinds of output that are certain, by name, for the model class of this name."""
    kinds = {"sentence_embedding": "embedding"}
    if head.endswith(_POSITION_HEADS):
        kinds["logits"] = "classes"
    elif head.endswith("ForQuestionAnswering"):
        kinds |= {"start_logits": "classes", "end_logits": "classes"}
    elif head.endswith(("ForSequenceClassification", "ForImageClassification")):
        if config.num_labels == 1:
            kinds["logits"] = "score"
        elif kind := _PROBLEMS.get(getattr(config, "problem_type", None) or ""):
            kinds["logits"] = kind
    return kinds

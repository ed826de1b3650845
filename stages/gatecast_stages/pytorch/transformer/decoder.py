"""The second half of an encoder-decoder model."""

import inspect
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutput

from gatecast_stages.artifact import Dim


def has_two_halves(model: Any) -> bool:
    """Whether a decoder reads tokens of its own. DETR has a decoder too, but runs in one call."""
    return "decoder_input_ids" in inspect.signature(model.forward).parameters


class Decoder(torch.nn.Module):
    """Takes the tokens so far and the encoder's output, and gives the logits.

    It calls the whole model, whose encoder is then skipped. The submodule named `decoder` lacks the
    head and T5's scaling, and silently leaves out its cross-attention when given tokens alone.
    """

    def __init__(self, whole: Any) -> None:
        super().__init__()
        self.whole = whole

    def shapes(self) -> dict[str, tuple[Dim, ...]]:
        """The default inputs. Only text is padded, so only its encoder's output has a mask."""
        encoder, encoded = self.whole.get_encoder(), ("batch", "encoder_sequence")
        shapes: dict[str, tuple[Dim, ...]] = {
            "input_ids": ("batch", "sequence"),
            "encoder_hidden_states": (*encoded, encoder.config.hidden_size),
        }
        if "input_ids" in inspect.signature(encoder.forward).parameters:
            shapes["encoder_attention_mask"] = encoded
        return shapes

    def forward(
        self,
        input_ids: torch.Tensor,
        encoder_hidden_states: Any,
        encoder_attention_mask: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
    ) -> dict[str, torch.Tensor]:
        masks = {"attention_mask": encoder_attention_mask, "decoder_attention_mask": attention_mask}
        result = self.whole(
            decoder_input_ids=input_ids,
            encoder_outputs=BaseModelOutput(last_hidden_state=encoder_hidden_states),
            use_cache=False,
            **{name: mask for name, mask in masks.items() if mask is not None},
        )
        name = "logits" if "logits" in result else "last_hidden_state"
        return {name: result[name]}

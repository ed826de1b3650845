"""Pairs the outputs that a model is fed back with the inputs that take them."""

import re
from collections.abc import Mapping
from difflib import SequenceMatcher

from gatecast_stages.artifact import Description, Signature, TensorSpec
from gatecast_stages.errors import InputError, suggest

_WRITES_A_VARIABLE = re.compile(r"^ASSIGN_VARIABLE$|^Assign(Add|Sub)?VariableOp$")
_STATE_NAME = re.compile(r"state|hidden|cache|memory|(\b|_)[hcr]\d*[in]?(\b|_)", re.I)


def keeps_state(model: Description) -> bool:
    """Whether each call writes to a variable of the model's, which no runtime resets."""
    return any(map(_WRITES_A_VARIABLE.search, model.ops))


def state_places(signature: Signature, pairs: Mapping[str, str]) -> dict[int, int]:
    """Checks a config's pairs, and gives each output's place with its input's."""
    places: dict[int, int] = {}
    for output, fed in pairs.items():
        one, other = (
            _place(signature.outputs, output, "output"),
            _place(signature.inputs, fed, "input"),
        )
        if other in places.values():
            raise InputError(f'two outputs are fed back as "{fed}". Keep one')
        if not _fits(signature.outputs[one], signature.inputs[other]):
            raise InputError(
                f"the output {signature.outputs[one]} does not fit the input "
                f"{signature.inputs[other]}. Pair it with one of its own type and shape"
            )
        places[one] = other
    if places and len(places) == len(signature.inputs):
        raise InputError("every input is fed back, so none is left for the data. Remove one pair")
    return places


def likely_state(signature: Signature) -> dict[str, str]:
    """Proposes pairs, by their shapes and then by their names. Only the user can confirm them."""
    outputs = list(signature.outputs)
    pairs: dict[str, str] = {}
    named = [spec for spec in signature.inputs if _STATE_NAME.search(spec.name)]
    # Without a telling name, the first input is the data, and a lone output is the result.
    fixed = (s for s in signature.inputs[1:] if all(isinstance(d, int) for d in s.shape[1:]))
    for spec in named or [s for s in fixed if outputs[1:] and len(s.shape) > 1]:
        if len(pairs) + 1 < len(signature.inputs) and (
            fits := [o for o in outputs if _fits(o, spec)]
        ):
            result = signature.outputs[0]
            best = max(fits, key=lambda o: (bool(named) or o is not result, _likeness(o, spec)))
            outputs.remove(best)
            pairs[best.name] = spec.name
    return pairs


def _likeness(output: TensorSpec, fed: TensorSpec) -> float:
    return SequenceMatcher(None, output.name.lower(), fed.name.lower()).ratio()


def _place(specs: tuple[TensorSpec, ...], name: str, role: str) -> int:
    names = [spec.name for spec in specs]
    if name not in names:
        raise InputError(
            f'the model has no {role} "{name}". Write each pair as OUTPUT: INPUT. '
            + suggest(name, names)
        )
    return names.index(name)


def _fits(output: TensorSpec, fed: TensorSpec) -> bool:
    """Whether an output can be fed to an input. It may not know its own shape."""
    pairs = zip(output.shape, fed.shape, strict=False)
    return (
        output.dtype == fed.dtype
        and len(output.shape) in (0, len(fed.shape))
        and all(a == b or isinstance(a, str) or isinstance(b, str) for a, b in pairs)
    )

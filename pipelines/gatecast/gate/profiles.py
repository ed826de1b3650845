"""Sets two profiles side by side, although formats and runtimes have their own words for an op."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from gatecast.gate.report import Cost, Pair
from gatecast_stages.messages.measurements import Layer

_DECORATION = re.compile(
    r"^(flex|mkl|native|fused|nhwc|qlinear|dynamicquantize(?=matmul|lstm))+|v\d$"
)
_FAMILIES = {
    "conv": "conv2d convinteger conv2dwithbias convolution",
    "depthwise": "depthwiseconv2d depthwiseconv2dnative groupconvolution",
    "matmul": "gemm qgemm fullyconnected batchmatmul matmulinteger matmulintegertofloat "
    "matmulnbits",
    "mean": "reducemean globalaveragepool",
    "maxpool": "maxpool2d",
    "averagepool": "averagepool2d avgpool",
    "sigmoid": "logistic",
    "concat": "concatenation",
    "resize": "resizebilinear resizenearestneighbor interpolate upsample",
    "convtranspose": "transposeconv conv2dbackpropinput convolutionbackpropdata",
    "quantize": "quantizelinear dynamicquantizelinear fakequantize",
    "dequantize": "dequantizelinear",
    "div": "realdiv divide",
    "mul": "multiply",
}
CONVERSIONS = ("quantize", "dequantize")
_FAMILY_OF = {word: family for family, words in _FAMILIES.items() for word in words.split()}


def family(type: str, grouped: bool = False) -> str:
    """Gives one word for alike op types, such as `Conv`, `QLinearConv` and `CONV_2D`."""
    word = _DECORATION.sub("", type.lower().replace("_", ""))
    word = _FAMILY_OF.get(word, word)
    return "depthwise" if grouped and word == "conv" else word


def scaled(layers: Sequence[Layer], total_ms: float) -> list[Layer]:
    """Scales a profile to the gate's total, since the machine's speed has moved between them."""
    factor = total_ms / (sum(layer.ms for layer in layers) or 1)
    return [layer.model_copy(update={"ms": layer.ms * factor}) for layer in layers]


def by_op_type(before: Sequence[Layer], after: Sequence[Layer]) -> list[Pair]:
    first, second = _by_family(before), _by_family(after)
    return [Pair(before=_total(first[name]), after=_total(second[name])) for name in first | second]


def by_layer(before: Sequence[Layer], after: Sequence[Layer]) -> list[Pair]:
    """Pairs layers by name, and the rest of a family by position where both have as many."""
    unique = [
        {n for n, c in Counter(x.name for x in side).items() if c == 1} for side in (before, after)
    ]
    later = {layer.name: layer for layer in after}
    # A conversion that is added after an op may take over the name of that op's output.
    shared = unique[0] & unique[1]
    shared -= {x.name for x in (*before, *after) if family(x.type) in CONVERSIONS}
    pairs = [Pair(before=_cost(x), after=_cost(later[x.name])) for x in before if x.name in shared]
    first, second = (
        _by_family([x for x in side if x.name not in shared]) for side in (before, after)
    )
    for name in first | second:
        ones, others = map(_cost, first[name]), map(_cost, second[name])
        if len(first[name]) == len(second[name]):
            pairs += (Pair(before=a, after=b) for a, b in zip(ones, others, strict=True))
        else:
            pairs += [*(Pair(before=a) for a in ones), *(Pair(after=b) for b in others)]
    return pairs


def short_name(name: str) -> str:
    """Shortens a layer's name, into which converters join the paths of all that they fuse."""
    if len(name) <= 48:
        return name
    longest = max(reversed(name.split(";")), key=lambda part: part.count("/"))
    path = "/".join(re.sub(r"^(\w+\.){2,}[A-Z][^_]*_", "", step) for step in longest.split("/"))
    return path if len(path) <= 48 else "..." + re.sub(r"^[^/]*(?=/.{8})", "", path[-45:])


def _by_family(layers: Sequence[Layer]) -> defaultdict[str, list[Layer]]:
    groups: defaultdict[str, list[Layer]] = defaultdict(list)
    for layer in layers:
        groups[family(layer.type, layer.grouped)].append(layer)
    return groups


def _cost(layer: Layer) -> Cost:
    return Cost(name=layer.name, type=layer.type, ms=layer.ms, grouped=layer.grouped)


def _total(layers: Sequence[Layer]) -> Cost | None:
    if not layers:
        return None
    times: defaultdict[str, float] = defaultdict(float)
    for layer in layers:
        times[layer.type] += layer.ms
    types = sorted(times, key=lambda type: -times[type])
    grouped, ms = layers[0].grouped, sum(times.values())
    name = " and ".join(types) + " (grouped)" * grouped
    return Cost(name=name, type=types[0], count=len(layers), ms=ms, grouped=grouped)

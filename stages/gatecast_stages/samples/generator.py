"""Runs a function of the user's that yields samples, such as a `representative_dataset`."""

import inspect
import random
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gatecast_stages.artifact import TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.options.samples import GeneratorOptions
from gatecast_stages.runner import Array
from gatecast_stages.samples import prepared
from gatecast_stages.samples.arrays import STREAM
from gatecast_stages.samples.fitting import fit_frame
from gatecast_stages.samples.label_columns import label_key
from gatecast_stages.stage import Job, Product
from gatecast_stages.user_code.loading import load_function

MAX_BYTES = 20 * 2**30
"""A generator that never ends must not fill the disk."""


def run(job: Job[GeneratorOptions]) -> Product:
    # The same samples on every run let the later stages come from the store.
    random.seed(0)
    np.random.seed(0)
    places = prepared.write(job.destination.parent, _samples(job.options))
    if not places:
        raise InputError(f"{job.options.call} yielded no samples")
    labels = {place.label for place in places if place.label is not None}
    return Product(facts={"labels": [*sorted(labels)]})


def _samples(options: GeneratorOptions) -> Iterator[prepared.Sample]:
    function = load_function(options.call)
    try:
        inspect.signature(function).bind()
    except TypeError:
        raise InputError(f"{options.call} is called with no arguments, but needs some") from None
    items = function()
    if isinstance(items, str | Mapping) or not hasattr(items, "__iter__"):
        raise InputError(f"{options.call} must yield samples, but gave {type(items).__name__}")
    written, labelled = 0, set()
    for number, item in enumerate(items, 1):
        where = f"{options.call}, in item {number},"
        stream = 0
        if options.streams and isinstance(item, Mapping):
            item = dict(item)
            stream = zlib.crc32(str(item.pop(STREAM, "")).encode())
        held = _held_by(item, options)
        arrays, labels = _parts(item, [spec.name for spec in held], where, options.labelled)
        labels = labels if options.labelled else None
        labelled.add(labels is None)
        if len(labelled) > 1:
            raise InputError(f"{where} differs from the first: give every sample a label, or none")
        for sample, label in _unbatched(arrays, labels, held, options.streams, where):
            yield prepared.Sample(fit_frame(sample, held, options.inputs, where), label, stream)
        if (written := written + sum(array.nbytes for array in arrays)) > MAX_BYTES:
            raise InputError(
                f"{options.call} has yielded {MAX_BYTES >> 30} GiB. Make it stop sooner"
            )


def _held_by(item: Any, options: GeneratorOptions) -> list[TensorSpec]:
    """The inputs that an item has values for. It may leave the state out."""
    whole = isinstance(item, list | tuple) and len(item) >= len(options.inputs)
    named = item if isinstance(item, Mapping) else ()
    return [s for s in options.inputs if whole or s.name in named or s.name not in options.state]


def _parts(
    item: Any, names: list[str], where: str, labelled: bool
) -> tuple[list[Array], Array | None]:
    """One array per input, and the labels if there are any."""
    if isinstance(item, Mapping):
        if missing := [name for name in names if name not in item]:
            raise InputError(
                f"{where} has no {', '.join(missing)}, but {', '.join(map(str, item))}"
            )
        spare = {str(key): value for key, value in item.items() if key not in names}
        key = label_key(where, list(spare)) if labelled else None
        item = [*(item[name] for name in names), *([spare[key]] if key else [])]
    elif not isinstance(item, list | tuple):
        item = [item]
    elif len(item) == 2 and isinstance(item[0], Mapping | list | tuple) and np.ndim(item[1]) < 2:
        return _parts(item[0], names, where, False)[0], _array(item[1])
    if len(item) not in (len(names), len(names) + 1):
        raise InputError(f"{where} has {len(item)} arrays, but the model takes {', '.join(names)}")
    arrays = [_array(value) for value in item[: len(names)]]
    if odd := [array.dtype for array in arrays if array.dtype.kind not in "fiub"]:
        raise InputError(f"{where} has {odd[0]} values. Yield arrays of numbers")
    return arrays, _array(item[-1]) if len(item) > len(names) else None


def _unbatched(
    arrays: Sequence[Array],
    labels: Array | None,
    inputs: Sequence[TensorSpec],
    streams: bool,
    where: str,
) -> Iterator[tuple[Sequence[Array], str | None]]:
    """Splits a data loader's batch into samples, unless it is the batch the model takes."""
    batched = not streams and all(  # The rows of a frame are streams that run side by side.
        array.ndim == len(spec.shape) > 1 for array, spec in zip(arrays, inputs, strict=True)
    )
    sizes = {len(array) for array in arrays} if batched else set()
    first = inputs[0].shape[0] if batched else None
    split = len(sizes) == 1 and (labels is not None or sizes != {first})
    count = min(sizes) if split else 1
    if labels is not None and labels.size != count:
        raise InputError(f"{where} has {labels.size} labels for {count} samples")
    for row in range(count):
        label = None if labels is None else str(labels.flat[row]).removesuffix(".0")
        yield [array[row : row + 1] for array in arrays] if split else arrays, label


def _array(value: Any) -> Array:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)

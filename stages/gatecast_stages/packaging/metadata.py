"""The `metadata` stage. It refuses a model that MediaPipe would refuse, or would feed wrongly."""

from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from gatecast_stages.artifact import Signature, TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.options.package import MetadataOptions
from gatecast_stages.packaging import labels, task_schema
from gatecast_stages.packaging.pixels import Preprocessing, preprocessing
from gatecast_stages.stage import Job, Product

_ENTRY = b"TFLITE_METADATA"
_DTYPES = ("float32", "uint8")
_HALF_A_PIXEL = 0.5


def run(job: Job[MetadataOptions]) -> Product:
    assert job.feed
    signature, options, feed = job.model.signature, job.options, job.feed
    _check_interface(signature)
    pixels = preprocessing(feed.inputs, signature.inputs, feed.image)
    assert pixels
    mean, std = _normalisation(pixels)
    written = (options.labels or "").replace("\\", "/")  # As the planner reads a path.
    file = Path(written).expanduser().resolve() if written else None
    job.reads.update(filter(None, [file]))
    names = []
    if options.task != "image-embedder":
        names = labels.labels_for(signature.outputs[0], file, feed.class_names)
    task = options.task or ("image-classifier" if names or feed.classifier else "image-embedder")
    description = task_schema.image_task(
        signature.inputs[0].name,
        mean,
        std,
        [spec.name for spec in signature.outputs],
        labels.FILENAME if names else None,
    )
    _embed(job.model.path, description, labels.as_text(names), job.destination)
    warnings = []
    if task == "image-classifier" and not names:
        warnings.append("the classes have no names. To give them some, set `labels: FILE`")
    if pixels.fit == "letterbox":
        warnings.append("MediaPipe stretches pictures, so a client has to letterbox them first")
    return Product(facts={"task": task, "labels": len(names)}, warnings=tuple(warnings))


def _check_interface(signature: Signature) -> None:
    image, *others = signature.inputs
    sized = len(image.shape) == 4 and all(isinstance(dim, int) for dim in image.shape[1:])
    if others or not sized or not _is_single(image) or image.shape[3] != 3:
        raise InputError(
            f"MediaPipe feeds one picture of [1, height, width, 3], and the model takes "
            f"{'; '.join(map(str, signature.inputs))}. `inputs` fixes sizes, and `layout: nhwc` "
            "moves the channels"
        )
    for spec in signature.outputs:
        if not _is_single(spec) or spec.shape[1:-1] not in ((), (1, 1)) or not spec.shape[1:]:
            raise InputError(
                f"MediaPipe reads scores or an embedding of [1, N], and the model gives {spec}. "
                "Choose other `outputs`, or use the `litert` targets"
            )
    for spec in (image, *signature.outputs):
        if spec.dtype not in _DTYPES:
            raise InputError(f"MediaPipe takes float32 or uint8, and not {spec}. Change `io`")


def _is_single(spec: TensorSpec) -> bool:
    return all(dim == 1 or isinstance(dim, str) for dim in spec.shape[:1])


def _normalisation(pixels: Preprocessing) -> tuple[float, float]:
    """Finds the one mean and std that MediaPipe 1.5 applies to all channels, unless uint8."""
    if pixels.channels != "rgb":
        raise InputError("MediaPipe feeds RGB, and data.image has BGR. Swap them in the model")
    multiply, add = np.array(pixels.multiply), np.array(pixels.add)
    mean, std = (0.0, 1.0) if pixels.dtype == "uint8" else (-add[0] / multiply[0], 1 / multiply[0])
    ends = np.array([[0], [255]])
    if np.abs((ends * multiply + add) * std + mean - ends).max() > _HALF_A_PIXEL:
        raise InputError(
            "MediaPipe cannot normalise pictures as this model needs: it treats all channels "
            "alike, and passes uint8 pixels as they are. Set `fold_normalisation: true` on "
            "`adapt`, or else `io: float`"
        )
    return float(mean), float(std)


def _embed(source: Path, description: bytes, names: str, destination: Path) -> None:
    # Our reader takes in the weights that lie behind the flatbuffer. MediaPipe's writer loses them.
    flatbuffer = Flatbuffer.read(source)
    model = flatbuffer.model
    model.metadata = [entry for entry in model.metadata or () if entry.name != _ENTRY]
    model.metadata.append(schema.MetadataT(_ENTRY, len(model.buffers)))
    model.buffers.append(schema.BufferT(description))
    flatbuffer.attachments = {labels.FILENAME: names.encode()} if names else {}
    flatbuffer.write(destination)

"""`convert: {to: litert}` from a SavedModel, by TFLiteConverter."""

import re

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from gatecast_stages.errors import StageError, reason_of
from gatecast_stages.litert.flatbuffer import Flatbuffer
from gatecast_stages.litert.interface import rename_interface
from gatecast_stages.sources.signature import fixed_sizes_advice
from gatecast_stages.stage import Job
from gatecast_stages.tensorflow.options import ConvertOptions
from gatecast_stages.tensorflow.saved_model import DEFAULT_SIGNATURE, SavedModel


def run(job: Job[ConvertOptions]) -> None:
    source = SavedModel.read(job.model.path)
    converter = tf.lite.TFLiteConverter.from_saved_model(
        str(job.model.path), signature_keys=[source.key], tags=source.tags
    )
    if job.model.quantized:  # Only then do fake-quant ranges become int8 ops.
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    # A Keras loop keeps a free batch inside, even once the model's own is fixed.
    single = all(spec.shape[:1] == (1,) for spec in job.model.signature.inputs)
    converter._experimental_default_to_single_batch_in_tensor_list_ops = single
    path = job.scratch / job.destination.name
    try:
        path.write_bytes(converter.convert())
    except ConverterError as error:
        print(error)
        raise StageError(_explained(str(error), job)) from None
    model = Flatbuffer.read(path)
    rename_interface(
        model, {name: name for name in source.inputs}, {name: name for name in source.outputs}
    )
    model.model.signatureDefs[0].signatureKey = DEFAULT_SIGNATURE.encode()
    model.write(job.destination)


def _explained(message: str, job: Job[ConvertOptions]) -> str:
    """Shorten the converter's message, which runs to pages, with a stack trace for each op."""
    if "TensorList" in message and job.model.signature.free_dims:
        advice = fixed_sizes_advice(job.model.signature)
        return f"LiteRT cannot keep a free dimension through this model's loop. {advice}"
    if ops := sorted(set(re.findall(r"'tf\.(\w+)' op is neither", message))):
        return (
            f"LiteRT has no built-in op for TensorFlow's {', '.join(ops)}, which would need the "
            "Flex delegate or a custom kernel. Replace it, or convert to another format"
        )
    first = re.search(r"error: (?:loc\(.*\): )?(.*)", message)
    reason = reason_of(first[1] if first else message)
    return f"TFLiteConverter broke ({reason}). Change that op, or choose another format"

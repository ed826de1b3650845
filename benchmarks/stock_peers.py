"""What OpenVINO, NNCF, ONNX Runtime and ai-edge-quantizer make of a float file, by their defaults.

Each takes `calls` to calibrate on. A call has an array for each of the model's inputs, in order.
OpenVINO's converter and NNCF run in an environment of their own, where this file is a script.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

PACKAGES = ("openvino==2026.5.*", "nncf==3.5.*")
OPENVINO_PEERS = ("openvino-f32", "openvino-bf16", "nncf-f32", "nncf-bf16")
"""Each tool's model, with what it leaves in float computed in float32 or in bfloat16."""


def openvino_peers(model, calls, folder, work):
    """Gives each peer's file in `folder`."""
    from benchmarks.peer_environment import python_with
    from gatecast.system import telemetry
    from gatecast_stages.openvino.model import in_precision, read, write

    paths = {name: folder / f"peer-{name}.xml" for name in OPENVINO_PEERS}
    if not all(path.exists() for path in paths.values()):
        np.savez(arrays := folder / "calibration.npz", *map(np.stack, zip(*calls, strict=True)))
        command = [python_with(PACKAGES, work / "nncf"), "-P", __file__, model, arrays, folder]
        environment = os.environ | telemetry.OFF | {"CI": "true"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert not done.returncode, done.stdout + done.stderr
        arrays.unlink()
        for tool in ("openvino", "nncf"):  # The file tells gatecast's runner which type to ask for.
            write(in_precision(read(paths[f"{tool}-f32"]), "bfloat16"), paths[f"{tool}-bf16"])
    return paths


def per_channel_peer(model, calls, names, folder):
    """Gives the file from ONNX Runtime's static quantizer, set up as its manual says for x86."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next((dict(zip(names, call, strict=True)) for call in pending), None)

    pending, path = iter(calls), folder / "peer-onnxruntime.onnx"
    if not path.exists():
        prepared = folder / "prepared.onnx"
        quantization.quant_pre_process(model, prepared, skip_symbolic_shape=True)
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            prepared, path, Reader(), per_channel=True, activation_type=unsigned
        )
        prepared.unlink()
    return path


def ai_edge_peer(model, calls, destination):
    """Writes a static LiteRT model, or without calls a dynamic one. Both ends stay float."""
    from ai_edge_litert.interpreter import Interpreter
    from ai_edge_quantizer import quantizer, recipe

    rules = recipe.static_wi8_ai8() if calls else recipe.dynamic_wi8_afp32()
    peer, ranges = quantizer.Quantizer(str(model), rules), None
    for end in ("INPUT", "OUTPUT"):
        peer.update_quantization_recipe(".*", end, algorithm_key="no_quantize")
    if calls:
        interpreter = Interpreter(str(model))
        (key,) = interpreter.get_signature_list()
        ports = interpreter.get_signature_runner(key).get_input_details()
        named = {port["index"]: name for name, port in ports.items()}
        names = [named[port["index"]] for port in interpreter.get_input_details()]
        samples = [dict(zip(names, call, strict=True)) for call in calls]
        ranges = peer.calibrate({key: samples}, num_threads=os.cpu_count())
    peer.quantize(ranges, enable_progress_report=False).export_model(destination)


def main(model, samples, folder):
    import nncf
    import openvino

    calls = zip(*np.load(samples).values(), strict=True)
    converted = openvino.convert_model(model)
    openvino.save_model(converted, Path(folder, "peer-openvino-f32.xml"), compress_to_fp16=False)
    quantized = nncf.quantize(converted, nncf.Dataset(list(map(list, calls))))
    openvino.save_model(quantized, Path(folder, "peer-nncf-f32.xml"), compress_to_fp16=False)


if __name__ == "__main__":
    main(*sys.argv[1:])

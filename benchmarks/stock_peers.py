"""What OpenVINO, NNCF and ONNX Runtime make of a float ONNX file, with their default settings.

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


def openvino_peers(model, samples, folder, work):
    """Gives each peer's file in `folder`. `samples` gives the inputs of calls, each one array."""
    from benchmarks.peer_environment import python_with
    from gatecast.system import telemetry
    from gatecast_stages.openvino.model import in_precision, read, write

    paths = {name: folder / f"peer-{name}.xml" for name in OPENVINO_PEERS}
    if not all(path.exists() for path in paths.values()):
        np.save(arrays := folder / "calibration.npy", list(samples))
        command = [python_with(PACKAGES, work / "nncf"), "-P", __file__, model, arrays, folder]
        environment = os.environ | telemetry.OFF | {"CI": "true"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert not done.returncode, done.stdout + done.stderr
        arrays.unlink()
        for tool in ("openvino", "nncf"):  # The file tells gatecast's runner which type to ask for.
            write(in_precision(read(paths[f"{tool}-f32"]), "bfloat16"), paths[f"{tool}-bf16"])
    return paths


def per_channel_peer(model, samples, input_name, folder):
    """Gives the file from ONNX Runtime's static quantizer, set up as its manual says for x86."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(({input_name: sample} for sample in pending), None)

    pending, path = iter(samples), folder / "peer-onnxruntime.onnx"
    if not path.exists():
        quantization.quant_pre_process(model, prepared := folder / "prepared.onnx")
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            prepared, path, Reader(), per_channel=True, activation_type=unsigned
        )
        prepared.unlink()
    return path


def main(model, samples, folder):
    import nncf
    import openvino

    converted = openvino.convert_model(model)
    openvino.save_model(converted, Path(folder, "peer-openvino-f32.xml"), compress_to_fp16=False)
    quantized = nncf.quantize(converted, nncf.Dataset(list(np.load(samples))))
    openvino.save_model(quantized, Path(folder, "peer-nncf-f32.xml"), compress_to_fp16=False)


if __name__ == "__main__":
    main(*sys.argv[1:])

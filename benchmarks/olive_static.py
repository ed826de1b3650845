"""Olive's static quantization with its defaults. Runs in Olive's own environment.

python olive_static.py MODEL.onnx SAMPLES.npy INPUT_NAME OUTPUT_FOLDER
"""

import sys

import numpy as np
from olive.data.registry import Registry
from olive.workflows import run


@Registry.register_dataset()
def saved_samples(path, name):
    return [({name: sample}, 0) for sample in np.load(path)]


if __name__ == "__main__":
    model, samples, name, output = sys.argv[1:]
    data = {"type": "saved_samples", "params": {"path": samples, "name": name}}
    run(
        {
            "input_model": {"type": "ONNXModel", "model_path": model},
            "data_configs": [{"name": "samples", "load_dataset_config": data}],
            "passes": {"int8": {"type": "OnnxStaticQuantization", "data_config": "samples"}},
            "cache_dir": f"{output}/cache",
            "output_dir": output,
        }
    )

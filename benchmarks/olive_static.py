"""Olive's static quantization with its defaults. Runs in Olive's own environment.

python olive_static.py MODEL.onnx|timm:NAME SAMPLES.npy INPUT_NAME OUTPUT_FOLDER
"""

import sys

import numpy as np
from olive.data.registry import Registry
from olive.workflows import run


@Registry.register_dataset()
def saved_samples(path, name):
    return [({name: sample}, 0) for sample in np.load(path)]


def load_from_timm(_):
    import timm

    return timm.create_model(sys.argv[1].removeprefix("timm:"), pretrained=True).eval()


if __name__ == "__main__":
    model, samples, name, output = sys.argv[1:]
    data = {"type": "saved_samples", "params": {"path": samples, "name": name}}
    source, passes = {"type": "ONNXModel", "model_path": model}, {}
    if model.startswith("timm:"):
        shape = [1, *np.load(samples, mmap_mode="r").shape[1:]]
        ends = {"input_names": [name], "input_shapes": [shape], "output_names": ["output"]}
        loader = {"model_script": __file__, "model_loader": load_from_timm.__name__}
        source = {"type": "PyTorchModel", "io_config": ends, **loader}
        passes["export"] = {"type": "OnnxConversion"}
    passes["int8"] = {"type": "OnnxStaticQuantization", "data_config": "samples"}
    run(
        {
            "input_model": source,
            "data_configs": [{"name": "samples", "load_dataset_config": data}],
            "passes": passes,
            "cache_dir": f"{output}/cache",
            "output_dir": output,
        }
    )

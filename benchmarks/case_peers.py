"""What the people in the cases ran. Each function runs in a Python of its own, without gatecast.

python case_peers.py FUNCTION ARGUMENT...
"""

import json
import sys
import time
from pathlib import Path

import numpy as np


def tflite_converter(saved_model, listing):
    """Seconds from the first calibration sample to the last, without the conversion around them."""
    import tensorflow as tf
    from PIL import Image

    clock = []

    def samples():
        clock.append(time.perf_counter())
        for line in Path(listing).read_text().splitlines():
            picture = Image.open(Path(listing).parent / line.split()[0])
            yield [np.asarray(picture, np.float32)[None, ..., None] / 255]
        clock.append(time.perf_counter())

    converter = tf.lite.TFLiteConverter.from_saved_model(saved_model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = samples
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.uint8
    converter.convert()
    return clock[-1] - clock[-2]


def essentia_predict(site, published, batch):
    """Loads a SavedModel by the names in its manifest, and calls it once."""
    sys.path.insert(0, site)
    from essentia import Pool
    from essentia.standard import TensorflowPredict

    model = json.loads(Path(published, "manifest.json").read_text())["model"]
    session, (spec,) = model["session"], model["signature"]["inputs"]
    (given,), (taken,) = (
        [f"{port['operation']}:{port['index']}" for port in session[role].values()]
        for role in ("inputs", "outputs")
    )
    pool, random = Pool(), np.random.default_rng(0)
    pool.set(given, random.standard_normal((int(batch), *spec["shape"][1:]), np.float32))
    start = time.perf_counter()
    predict = TensorflowPredict(
        savedModel=str(Path(published, model["file"])),
        tags=session["tags"],
        inputs=[given],
        outputs=[taken],
        squeeze=False,
    )
    scores = predict(pool)[taken]
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "rows": len(scores), "spread": float(scores.std())}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))

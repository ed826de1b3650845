# yaml-language-server: $schema=../../docs/gatecast.schema.json
# A quantized EfficientNet-B3 that is slow in MediaPipe. See docs/cases.md.
# First run `python configs/cases/prepare.py efficientnet`.
model: python:picture_models.py:efficientnet
inputs:
  x: {shape: [1, 224, 224, 3]}
data:
  calibration: ../../.demo/cases/photographs   # Pictures like your own give a better model.
  classes: ../../.demo/cases/imagenet.txt
  image:
    resize: 256
    interpolation: bicubic
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
targets:
  - litert-dynamic: {via: pt2e}
  - mediapipe-int8

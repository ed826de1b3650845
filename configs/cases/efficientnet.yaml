# yaml-language-server: $schema=../../docs/gatecast.schema.json
# A quantized EfficientNet-B3 that is slow in MediaPipe. See docs/cases.md.
# First run `python configs/cases/prepare.py efficientnet`.
model: timm:efficientnet_b3.ra2_in1k
inputs:
  x: {shape: [1, 3, 224, 224]}
data:
  calibration: ../../.demo/cases/photographs   # Pictures like your own give a better model.
targets:
  - litert-dynamic: {via: pt2e}
  - mediapipe-int8

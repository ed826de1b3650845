# yaml-language-server: $schema=../../docs/gatecast.schema.json
# A network that int8 makes smaller and hardly faster. See docs/cases.md.
# First run `python configs/cases/prepare.py reidentification`.
model: ../../.demo/cases/mars.pb
data:
  calibration: ../../.demo/cases/crops
targets:
  - onnx-int8: {via: tf2onnx}
gate: {min_cosine: 0.99}

# yaml-language-server: $schema=../docs/gatecast.schema.json
# Static int8. `make demo` writes the photographs.
model: timm:resnet18.a1_in1k
data:
  calibration: ../.demo/photographs
targets:
  - onnx-int8

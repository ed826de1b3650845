# yaml-language-server: $schema=../docs/gatecast.schema.json
# Static int8 leaves every hard-swish outside XNNPACK. The gate catches that, and it is repaired.
# For a model to ship, calibrate on pictures like those that it will see.
model: timm:mobilenetv3_large_100.ra_in1k
data:
  calibration: ../.demo/photographs
targets:
  - litert-int8
gate:
  # This shows the speed repair alone. Remove it for a model to ship, which costs some speed.
  min_agreement: 0.5

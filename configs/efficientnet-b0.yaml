# yaml-language-server: $schema=../docs/gatecast.schema.json
# Dynamic int8 makes this model slower, and the gate catches it at `quantize`.
# Run it with `--set gate.repair=false` to see the rejection without the repair.
model: timm:efficientnet_b0.ra_in1k
data:
  calibration: ../.demo/photographs   # Only for comparing outputs.
targets:
  - litert-dynamic

# yaml-language-server: $schema=../../docs/gatecast.schema.json
# The copy of text-lines.yaml's model that holds fake-quant ops. It needs no calibration.
model: ../../.demo/cases/lines-fake-quant.pb
data:
  calibration: ../../.demo/cases/lines   # Only for comparing outputs.
  image: 0..1
targets:
  - litert

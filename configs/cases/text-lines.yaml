# yaml-language-server: $schema=../../docs/gatecast.schema.json
# A LiteRT model that is slower than its TensorFlow graph on a device without XNNPACK.
# To see that, add `--set gate.runtime.delegate=false`. See docs/cases.md.
# First run `python configs/cases/prepare.py text-lines`.
model: ../../.demo/cases/lines.pb
data:
  calibration: ../../.demo/cases/lines
  image: 0..1
targets:
  - litert-int8

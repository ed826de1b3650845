# yaml-language-server: $schema=../../docs/gatecast.schema.json
# A full-integer model for an Edge TPU, calibrated on 2,336 pictures. See docs/cases.md.
# First run `python configs/cases/prepare.py calibration`.
model: ../../.demo/cases/mobilenet
data:
  calibration: ../../.demo/cases/frames.txt
  image: 0..1
targets:
  - litert-int8: {io: uint8, integer_only: true}

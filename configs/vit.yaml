# A vision transformer. Without data it is checked on generated inputs. To check it on pictures:
#   gatecast run configs/vit.yaml --set data.calibration=/path/to/photos
model: hf:google/vit-base-patch16-224
targets: [onnx, onnx-dynamic, litert]

# Whisper's encoder. Its input is the log-mel spectrogram of 30 seconds of sound.
model: hf:openai/whisper-tiny
part: encoder
data:
  calibration: data/speech
targets: [onnx, onnx-dynamic, litert]

# A text classifier. The labels in reviews.csv are the names that the model gives its classes.
model: hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english
data:
  calibration: data/sentences.txt
  evaluation: data/reviews.csv
targets: [onnx, onnx-dynamic, litert]
gate:
  dims: {batch: 1, sequence: [32, 128]}

# A sentence embedder. Its mean pooling and normalisation become part of the graph.
model: hf:sentence-transformers/all-MiniLM-L6-v2
data:
  calibration: data/sentences.txt
targets: [onnx, onnx-dynamic, litert]
gate:
  dims: {batch: 1, sequence: [32, 128]}

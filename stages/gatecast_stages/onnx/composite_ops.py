"""The ops that converters lack, and that the ONNX standard defines by simpler ones."""

COMPOSITE_OPS = frozenset({
    "Attention", "CausalConvWithState", "CenterCropPad", "LinearAttention",
    "MeanVarianceNormalization", "NegativeLogLikelihoodLoss", "RMSNormalization",
    "RotaryEmbedding", "SoftmaxCrossEntropyLoss",
})  # fmt: skip

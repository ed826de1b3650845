"""Saves tiny models in every way that PyTorch can. This runs in the PyTorch toolchain."""

import argparse
import json
from pathlib import Path

import nets
import numpy as np
import timm
import torch
import torchvision
import transformers
from litert_torch.quantize.pt2e_quantizer import PT2EQuantizer, get_symmetric_quantization_config
from safetensors.torch import save_file
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

FREE = torch.export.Dim.DYNAMIC
WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] a the good bad film plot is was very".split()  # noqa: SIM905
LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
LAYERS |= {"intermediate_size": 32, "initializer_range": 0.2}


def expect(name, module, **inputs):
    """What PyTorch itself gives, for the tests to hold every build against."""
    with torch.no_grad():
        outputs = torch.utils._pytree.tree_leaves(module(*inputs.values()))
    np.savez(f"{name}.npz", *outputs, **inputs)


def files():
    net, x = nets.classifier(), torch.randn(2, 3, 16, 16)
    torch.export.save(torch.export.export(net, (x,)), "training.pt2")
    net.eval()
    expect("classifier", net, x=x)
    torch.jit.save(torch.jit.trace(net, x), "traced.pt")
    torch.jit.save(torch.jit.script(net), "scripted.pt")
    torch.save(net, "pickled.pt")
    save_file(net.state_dict(), "weights.safetensors")
    wrapped = {f"module.{key}": value for key, value in net.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": wrapped}, "checkpoint.pth")
    torch.save({"model": wrapped, "args": argparse.Namespace(rate=0.1)}, "with_args.pth")
    save_file(nets.classifier().state_dict(), "other.safetensors")
    torch.save(nets.classifier().state_dict(), "other.pth")

    tagger, ids, extra = nets.Tagger().eval(), torch.randint(10, (3, 7)), torch.randn(3, 3)
    shapes = ({0: FREE, 1: FREE}, {0: FREE}, None)
    torch.export.save(
        torch.export.export(tagger, (ids, extra, 2.0), dynamic_shapes=shapes), "tagger.pt2"
    )
    torch.save(tagger.state_dict(), "tagger.pth")
    expect("tagger", tagger, ids=ids, extra=extra)

    for name, tuned in (
        ("timm", timm.create_model("test_resnet", num_classes=3)),
        ("torchvision", torchvision.models.squeezenet1_1(num_classes=3)),
    ):
        torch.save(tuned.state_dict(), f"{name}.pth")
        expect(name, tuned.eval(), x=torch.randn(1, 3, 64, 64))

    quantizer = PT2EQuantizer().set_global(get_symmetric_quantization_config(is_per_channel=True))
    observed = prepare_pt2e(torch.export.export(nets.separable().eval(), (x,)).module(), quantizer)
    observed(4 * x)
    quantized = convert_pt2e(observed, fold_quantize=False)
    torch.export.save(torch.export.export(quantized, (x,)), "pt2e.pt2")
    first = next(n for n in quantized.graph.nodes if ".quantize_per_tensor" in str(n.target))
    Path("pt2e.json").write_text(json.dumps(first.args[1]))


def hub_folders():
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(WORDS)})
    names = {0: "negative", 1: "positive"}
    config = transformers.BertConfig(vocab_size=len(WORDS), id2label=names, **LAYERS)
    sentiment = transformers.BertForSequenceClassification(config).eval()
    ids, mask = torch.randint(5, 14, (2, 9)), torch.ones(2, 9, dtype=torch.int64)
    mask[0, 6:] = 0
    tokens = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    for name, model in (("sentiment", sentiment), ("embedder", sentiment.bert)):
        model.save_pretrained(name)
        tokenizer.save_pretrained(name)
    expect("sentiment", lambda *inputs: sentiment(*inputs).logits, **tokens)
    torch.save(sentiment.state_dict(), "sentiment.bin")

    def embed(*inputs):
        hidden = sentiment.bert(*inputs).last_hidden_state
        means = [row[keep.bool()].mean(0) for row, keep in zip(hidden, mask, strict=True)]
        return torch.nn.functional.normalize(torch.stack(means))

    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    modules = [{"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in kinds.items()]
    Path("embedder/modules.json").write_text(json.dumps(modules))
    Path("embedder/1_Pooling").mkdir()
    Path("embedder/1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    expect("embedder", embed, **tokens)

    config = transformers.ViTConfig(image_size=32, num_labels=3, **LAYERS)
    vit = transformers.ViTForImageClassification(config).eval()
    vit.save_pretrained("vit")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained("vit")
    expect("vit", lambda x: vit(x).logits, x=torch.randn(1, 3, 32, 32))

    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained("limited")
    size = {"shortest_edge": 48, "longest_edge": 64}
    transformers.DetrImageProcessor(size=size).save_pretrained("limited")
    backbone = config

    convs = {"conv_dim": [8], "conv_kernel": [400], "conv_stride": [320]}
    config = transformers.Wav2Vec2Config(num_conv_pos_embeddings=4, **convs, **LAYERS)
    speech = transformers.Wav2Vec2ForCTC(config).eval()
    weights = speech.state_dict()
    del weights["wav2vec2.masked_spec_embed"]  # Only training reads it.
    speech.save_pretrained("speech", state_dict=weights)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained("speech")
    expect("speech", lambda x: speech(x).logits, x=torch.randn(1, 80000))

    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    sizes = {f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in sizes.items()}
    config = transformers.WhisperConfig(d_model=16, max_source_positions=50, **sizes)
    whisper = transformers.WhisperForConditionalGeneration(config).eval()
    whisper.save_pretrained("whisper")
    transformers.WhisperFeatureExtractor(chunk_length=1).save_pretrained("whisper")
    expect("whisper", whisper.model.encoder, x=torch.randn(1, 80, 100))

    def decode(ids, heard):
        return whisper.proj_out(whisper.model.decoder(ids, encoder_hidden_states=heard)[0])

    expect("decoder", decode, ids=ids, heard=torch.randn(2, 50, 16))

    config = transformers.DetrConfig(
        backbone_config=backbone, d_model=16, num_queries=5, id2label={0: "cat", 1: "dog"}, **sizes
    )
    detr, x = transformers.DetrForObjectDetection(config).eval(), torch.randn(1, 3, 40, 56)
    detr.save_pretrained("detr")
    transformers.DetrImageProcessor(size=size).save_pretrained("detr")
    with torch.no_grad():
        np.savez("detr.npz", x, *detr(x)[:2])

    sizes = {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 32, "initializer_range": 0.5}
    config = transformers.XLNetConfig(
        vocab_size=len(WORDS), id2label={0: "other", 1: "name"}, **sizes
    )
    xlnet = transformers.XLNetForTokenClassification(config).eval()
    xlnet.save_pretrained("xlnet")
    tokenizer.save_pretrained("xlnet")
    with torch.no_grad():
        np.savez("xlnet.npz", xlnet(**tokenizer("a good film", return_tensors="pt")).logits)


if __name__ == "__main__":
    torch.manual_seed(0)
    files()
    hub_folders()

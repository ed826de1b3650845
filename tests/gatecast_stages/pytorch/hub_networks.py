"""Holds the networks that sources load against the libraries' own. This runs in their toolchain."""

import hashlib
import json
import shutil
from pathlib import Path
from unittest import mock

import timm
import torch
import torchvision
import transformers
from huggingface_hub._tree_cache import TreeCacheEntry, write_tree_cache
from huggingface_hub.constants import HF_HUB_CACHE
from in_toolchain import LAYERS, load, refusal
from safetensors.torch import save_file

from gatecast_stages.pytorch import saved


def assert_gives(path, wanted, *inputs):
    (found,) = saved.open_module(path)(*inputs)
    torch.testing.assert_close(found, wanted, atol=1e-5 * float(wanted.abs().max()), rtol=0)


def settled(net, x):
    """With the statistics of these inputs, so that its outputs depend on them."""
    for layer in net.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    net.train()(x)
    torch.save(net.state_dict(), "tuned.pth")
    return net.eval()


def tuned(architecture, side):
    inputs = {"x": {"shape": [2, 3, side, side]}}
    return load("checkpoint", "tuned.pth", architecture=architecture, inputs=inputs)[0]


def inception(name, tag, side=96, **keywords):
    x = torch.randn(2, 3, side, side)
    net = torchvision.models.get_model(name, num_classes=3, init_weights=False, **keywords)
    wanted = settled(net, x)(x)
    assert_gives(tuned(f"torchvision:{name}{tag}", side), wanted, x)


def case_googlenet_transforms_its_input():
    inception("googlenet", "@IMAGENET1K_V1", transform_input=True)
    said = refusal("checkpoint", "tuned.pth", architecture="torchvision:googlenet")
    assert "googlenet@IMAGENET1K_V1" in said and "googlenet@none" in said
    published = f"googlenet-{hashlib.sha256(Path('tuned.pth').read_bytes()).hexdigest()[:8]}.pth"
    with mock.patch.object(torchvision.models.GoogLeNet_Weights.DEFAULT.value, "url", published):
        assert saved.open_module(tuned("torchvision:googlenet", 96)).model.transform_input


def case_googlenet_from_scratch_does_not():
    inception("googlenet", "@none", aux_logits=False)


def case_inception_transforms_its_input():
    inception("inception_v3", "@DEFAULT", transform_input=True, aux_logits=False)


def case_of_two_sets_of_weights_none_is_picked_by_chance():
    one, other = (timm.create_model("test_resnet", num_classes=3).eval() for _ in range(2))
    x = torch.randn(2, 3, 64, 64)
    torch.save(torch.nn.ModuleDict({"ema": other, "model": one}).state_dict(), "tuned.pth")
    assert_gives(tuned("timm:test_resnet", 64), one(x), x)
    torch.save(torch.nn.ModuleDict({"student": one, "teacher": other}).state_dict(), "tuned.pth")
    said = refusal("checkpoint", "tuned.pth", architecture="timm:test_resnet")
    assert 'under "student." and "teacher."' in said


def case_timm_keeps_the_pretrained_epsilon():
    with mock.patch("timm.models._builder.load_pretrained"):
        net = timm.create_model("fbnetc_100", pretrained=True)
    x = torch.randn(2, 3, 64, 64)
    wanted = settled(net, x)(x)
    assert_gives(tuned("timm:fbnetc_100", 64), wanted, x)


def case_a_timm_repo_keeps_its_classifier():
    net, x = timm.create_model("test_resnet", num_classes=3).eval(), torch.randn(1, 3, 160, 160)
    (folder := Path("timm")).mkdir()
    timm.models._hub.save_config_for_hf(net, folder / "config.json")
    save_file(net.state_dict(), folder / "model.safetensors")
    path, traits = load("hf", "timm")
    assert_gives(path, net(x), x)
    assert traits.classifier


def case_a_head_is_not_dropped_unseen():
    config = transformers.BertConfig(vocab_size=9, **LAYERS)
    transformers.BertForSequenceClassification(config).save_pretrained("unnamed")
    config.architectures = None
    config.save_pretrained("unnamed")
    assert "Set `head`" in refusal("hf", "unnamed")
    load("hf", "unnamed", head="none")


def halves(model, name, **encoder_inputs):
    model.eval().save_pretrained(name)
    ids = torch.randint(9, (2, 5))
    whole = model(decoder_input_ids=ids, **encoder_inputs)
    masks = [value for key, value in encoder_inputs.items() if key == "attention_mask"]
    path, _ = load("hf", name, part="decoder")
    assert_gives(path, whole.logits, ids, whole.encoder_last_hidden_state, *masks)


SIZES = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
HALVES = {f"{half}_{key}": n for half in ("encoder", "decoder") for key, n in SIZES.items()}
TEXT = {"input_ids": torch.tensor([[3, 4, 5]] * 2), "attention_mask": torch.tril(torch.ones(2, 3))}


def case_whisper_s_decoder_hears_the_encoder():
    config = transformers.WhisperConfig(d_model=16, max_source_positions=50, **HALVES)
    model = transformers.WhisperForConditionalGeneration(config)
    halves(model, "whisper", input_features=torch.randn(2, 80, 100))


def case_t5_s_decoder_keeps_its_scale_and_mask():
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=9, **sizes)
    halves(transformers.T5ForConditionalGeneration(config), "t5", **TEXT)


def case_a_part_that_holds_both_halves_is_refused():
    config = transformers.BartConfig(vocab_size=9, d_model=16, **HALVES)
    halves(transformers.BartForConditionalGeneration(config), "bart", **TEXT)
    assert "run apart" in refusal("hf", "bart", part="model")


def case_offline_a_file_that_is_not_cached_is_not_absent():
    repo, commit = Path(HF_HUB_CACHE, "models--a--embedder"), "1" * 40
    snapshot = repo / "snapshots" / commit
    transformers.BertModel(transformers.BertConfig(vocab_size=9, **LAYERS)).save_pretrained("bare")
    shutil.copytree("bare", snapshot)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text(commit)
    assert "has a modules.json" in refusal("hf", "a/embedder")
    files = {file.name: TreeCacheEntry(size=1, blob_id=commit) for file in snapshot.iterdir()}
    write_tree_cache(str(repo), commit, files)  # As a download of the whole repo does.
    load("hf", "a/embedder")


def case_a_tokenizer_without_its_vocabulary_is_refused():
    transformers.BertModel(transformers.BertConfig(vocab_size=9, **LAYERS)).save_pretrained("mute")
    Path("mute/tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertTokenizer"}))
    assert "no vocabulary" in refusal("hf", "mute")

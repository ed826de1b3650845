"""Holds the pictures that hub models get against their processors', in their toolchain."""

import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
import transformers
from in_toolchain import LAYERS, load
from PIL import Image
from safetensors.torch import save_file

from gatecast_stages.artifact import Artifact
from gatecast_stages.messages.feed import Feed
from gatecast_stages.options.samples import ProcessOptions
from gatecast_stages.pytorch import processing, saved
from gatecast_stages.samples import prepared
from gatecast_stages.samples.images import ImageReader
from gatecast_stages.stage import Job

SQUARE = {"height": 32, "width": 32}
NOISE = np.random.default_rng(1).integers(0, 256, (6, 12, 3), np.uint8)
PHOTO = Image.fromarray(NOISE).resize((200, 100), Image.Resampling.BICUBIC)


def fed(path, traits):
    """What a build feeds the loaded model for the photo."""
    Path("photos").mkdir(exist_ok=True)
    PHOTO.save("photos/a.png")
    description = saved.describe(path)
    inputs = description.signature.inputs
    if not (needed := traits.picture_processor):
        return ImageReader(inputs, traits.image).read("photos/a.png")
    options = ProcessOptions(kind="images", processor=None, trust=False, pictures=needed)
    folder, model = Path(tempfile.mkdtemp(dir=".")), Artifact.model_construct(path=path)
    feed = Feed(inputs=inputs, path=Path("photos"))
    processing.run(Job(options, folder / "none", folder, print, model, feed))
    return prepared.read(folder, prepared.places(folder)[0], 1)[0][0]


def assert_fed(loaded, wanted):
    found, wanted = fed(*loaded), np.asarray(wanted)
    assert found.shape == wanted.shape
    assert np.abs(found - wanted).mean() < np.ptp(wanted) / 255
    return loaded[1]


def with_processor(processor, model=None, **keys):
    folder = tempfile.mkdtemp(dir=".")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    (model or transformers.ResNetModel(config)).save_pretrained(folder)
    processor.save_pretrained(folder)
    return load("hf", folder, **keys)


def check(processor, model=None):
    inner = getattr(processor, "image_processor", processor)
    wanted = inner(PHOTO, return_tensors="pt")["pixel_values"][0]
    return assert_fed(with_processor(processor, model), wanted)


def case_efficientnet_divides_twice_and_has_an_offset():
    for offset in (False, True):
        keys = {"rescale_offset": offset, "image_std": [0.4, 0.5, 0.6]}
        assert not check(
            transformers.EfficientNetImageProcessor(size=SQUARE, **keys)
        ).picture_processor


def case_a_share_of_the_picture_is_kept():
    short = {"shortest_edge": 32}
    for processor in (
        transformers.PoolFormerImageProcessor(size=short, crop_size=SQUARE, crop_pct=0.8),
        transformers.LevitImageProcessor(size=short, crop_size=SQUARE),
        transformers.ConvNextImageProcessor(size=short, crop_pct=0.8),
        transformers.ConvNextImageProcessor(size={"shortest_edge": 384}),
        transformers.MobileViTImageProcessor(size={"shortest_edge": 40}, crop_size=SQUARE),
    ):
        assert not check(processor).picture_processor, processor


def case_the_longest_edge_is_limited():
    check(transformers.DetrImageProcessor(size={"shortest_edge": 48, "longest_edge": 64}))


def case_a_picture_is_padded():
    check(transformers.SamImageProcessor(size={"longest_edge": 32}, pad_size=SQUARE))


def case_a_size_that_the_processor_does_not_give_keeps_the_whole_picture():
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 48, "longest_edge": 64})
    loaded = with_processor(processor, inputs={"pixel_values": {"shape": [1, 3, 32, 32]}})
    assert_fed(loaded, processor(PHOTO, size=SQUARE, return_tensors="pt")["pixel_values"][0])


def case_a_processor_within_another_is_found():
    pictures = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=SQUARE)
    both = transformers.CLIPProcessor(pictures, transformers.CLIPTokenizer())
    check(
        both, transformers.CLIPVisionModel(transformers.CLIPVisionConfig(image_size=32, **LAYERS))
    )


def case_a_processor_that_gives_tiles_states_nothing():
    sizes = {"size": {"shortest_edge": 32}, "crop_size": SQUARE, "image_grid_pinpoints": [[32, 64]]}
    assert with_processor(transformers.LlavaNextImageProcessor(**sizes))[1].image is None


def timm_transform(net, **changes):
    settings = timm.data.resolve_model_data_config(net) | changes
    return timm.data.create_transform(**settings)(PHOTO)


def case_a_timm_repo_keeps_its_crop_mode():
    for mode in ("center", "squash", "border"):
        net, folder = timm.create_model("test_resnet"), Path(tempfile.mkdtemp(dir="."))
        net.pretrained_cfg["crop_mode"] = mode
        timm.models._hub.save_config_for_hf(net, folder / "config.json")
        save_file(net.state_dict(), folder / "model.safetensors")
        traits = assert_fed(load("hf", str(folder)), timm_transform(net))
        assert bool(traits.picture_processor) == (mode == "border")


def case_timm_does_not_stretch_to_an_oblong_input():
    torch.save((net := timm.create_model("test_resnet")).state_dict(), "oblong.pth")
    keys = {"architecture": "timm:test_resnet", "inputs": {"x": {"shape": [1, 3, 96, 64]}}}
    assert_fed(
        load("checkpoint", "oblong.pth", **keys), timm_transform(net, input_size=(3, 96, 64))
    )


def case_torchvision_s_preset_is_followed():
    preset = torchvision.models.SqueezeNet1_1_Weights.DEFAULT.transforms()
    assert_fed(load("torchvision", "squeezenet1_1@none"), preset(PHOTO))

"""Pictures and arrays, as a model gets them."""

import struct
import zipfile
import zlib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from gatecast_stages.artifact import ImageSteps, TensorSpec
from gatecast_stages.errors import InputError
from gatecast_stages.messages.feed import Feed
from gatecast_stages.samples.stream import Samples

PICTURE = TensorSpec(name="x", dtype="uint8", shape=(1, 4, 6, 3))
ROWS = (
    TensorSpec(name="x", dtype="float32", shape=("batch", 2, 3)),
    TensorSpec(name="ids", dtype="int64", shape=("batch", 2)),
)


def read(path, *inputs, **keys):
    return [
        (entry.load(), entry.label) for entry in Samples(Feed(inputs=inputs, path=path, **keys))
    ]


@pytest.mark.parametrize(
    ("name", "mode", "colour", "pixel"),
    [
        ("grey.png", "L", 90, (90, 90, 90)),
        ("bits.png", "1", 1, (255, 255, 255)),
        ("deep.png", "I;16", 0x5A80, (90, 90, 90)),
        ("deep.tif", "I;16B", 0x5A5A, (90, 90, 90)),
        ("float.tif", "F", 0.5, (128, 128, 128)),
        ("print.jpg", "CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("clear.png", "RGBA", (9, 9, 9, 0), (255, 255, 255)),
        ("clear-grey.png", "LA", (9, 0), (255, 255, 255)),
        ("web.AVIF", "RGB", (90, 90, 90), (90, 90, 90)),
        ("palette.gif", "P", (10, 200, 30), (10, 200, 30)),
    ],
)
def test_an_odd_picture_is_read_correctly(tmp_path, name, mode, colour, pixel):
    Image.new(mode, (6, 4), colour).save(tmp_path / name)
    (([array], _),) = read(tmp_path, PICTURE)
    np.testing.assert_allclose(array, np.broadcast_to(pixel, (1, 4, 6, 3)), atol=2)


def test_a_picture_is_turned_upright_and_then_normalised(tmp_path):
    upright = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.png", exif=exif)
    spec = TensorSpec(name="x", dtype="float32", shape=(2, 3, 4, 6))
    steps = ImageSteps(mean=(0.1, 0.2, 0.3), std=0.5, channels="bgr")
    (([array], _),) = read(tmp_path, spec, image=steps)
    expected = (upright[..., ::-1] / 255 - steps.mean) / 0.5
    np.testing.assert_allclose(array, [expected.transpose(2, 0, 1)] * 2, atol=1e-6)


@pytest.mark.parametrize(
    ("steps", "rows"),
    [
        ({}, ["aabbcc"] * 4),
        ({"fit": "stretch", "resize": 6}, ["aabbcc"] * 4),
        ({"fit": "crop"}, ["abbbbc"] * 4),
        ({"fit": "crop", "anchor": "top-left"}, ["aaaabb"] * 4),
        ({"fit": "letterbox"}, ["......", "aabbcc", "aabbcc", "......"]),
        ({"fit": "letterbox", "anchor": "top-left"}, ["aabbcc", "aabbcc", "......", "......"]),
        ({"fit": "letterbox", "resize": 3}, ["......", ".abc..", "......", "......"]),
    ],
)
def test_a_picture_is_cropped_stretched_or_letterboxed(tmp_path, steps, rows):
    Image.frombytes("L", (3, 1), b"abc").save(tmp_path / "a.png")
    image = ImageSteps(interpolation="nearest", fill=ord("."), **steps)
    (([array], _),) = read(tmp_path, PICTURE, image=image)
    assert [row.tobytes().decode() for row in array[0, ..., 0]] == rows


def test_a_letterbox_needs_a_size_and_is_filled_in_the_order_of_the_channels(tmp_path):
    Image.new("RGB", (8, 2)).save(tmp_path / "a.png")
    free = TensorSpec(name="x", dtype="uint8", shape=(1, "height", "width", 3))
    steps = {"fit": "letterbox", "fill": (1, 2, 3), "channels": "bgr"}
    (([array], _),) = read(tmp_path, free, image=ImageSteps(resize=(4, 6), **steps))
    assert array.shape == (1, 4, 6, 3) and array[0, 0, 0].tolist() == [1, 2, 3]
    with pytest.raises(InputError, match="size is free"):
        read(tmp_path, free, image=ImageSteps(**steps))


@pytest.mark.parametrize("length", [0, 300])
def test_a_corrupt_picture_is_named(tmp_path, length):
    Image.effect_noise((64, 64), 50).save(path := tmp_path / "bad.jpg")
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"bad\.jpg is not a readable picture"):
        read(tmp_path, PICTURE)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_feed_inputs_by_name(tmp_path, save):
    x, ids = np.asfortranarray(np.arange(24.0).reshape(4, 2, 3)), np.arange(8, dtype=">i4")
    save(tmp_path / "a.npz", ids=ids.reshape(4, 1, 2), x=x, labels=np.eye(4)[::-1])
    samples = read(tmp_path / "a.npz", *ROWS, labelled=True)
    assert [label for _, label in samples] == [3, 2, 1, 0]
    assert [array.dtype for array in samples[2][0]] == ["float32", "int64"]
    assert [array.tolist() for array in samples[2][0]] == [[x[2].tolist()], [[4, 5]]]


def test_labels_under_another_name_in_an_npz_file_are_used_or_asked_about(tmp_path):
    path, x = tmp_path / "a.npz", np.zeros((2, 2, 3))
    for name in ("y", "label", "targets"):
        np.savez(path, x=x, **{name: [4, 1]})
        assert [label for _, label in read(path, ROWS[0], labelled=True)] == [4, 1]
    np.savez(path, x=x, breed=[4, 1])
    with pytest.raises(InputError, match="could be in breed"):
        read(path, ROWS[0], labelled=True)
    assert len(read(path, ROWS[0])) == 2


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.zeros((2, 3, 2)), r"shape \[3, 2\]"),
        (np.full((2, 2, 3), np.nan), "NaN"),
        (np.zeros((0, 2, 3)), "no samples"),
        (np.zeros((2, 0, 3)), "no values"),
        (np.full((2, 2, 3), 1e300), "infinity"),
        (np.zeros((2, 2, 3), complex), "plain numbers"),
        (np.array(1.0), "no samples"),
        (np.array([{}], object), "plain numbers"),
    ],
)
def test_wrong_arrays_are_refused(tmp_path, array, words):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=words):
        read(tmp_path / "a.npy", ROWS[0])


def test_a_truncated_array_is_refused(tmp_path):
    np.save(path := tmp_path / "a.npy", np.zeros((4, 2, 3)))
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match="damaged"):
        read(path, ROWS[0])


def test_postscript_under_a_picture_s_name_is_not_run(tmp_path):
    Image.new("RGB", (6, 4)).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(InputError, match="cannot identify"):
        read(tmp_path, PICTURE)


def test_too_many_pixels_are_refused_before_they_are_decoded(tmp_path):
    Image.new("L", (1, 60_000)).save(path := tmp_path / "a.png")
    with pytest.raises(InputError, match=r"a\.png would be resized to 256 x 15360000 pixels"):
        read(tmp_path, PICTURE, image=ImageSteps(resize=256))
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(InputError, match=r"a\.png has 20000 x 20000 pixels, which is over"):
        read(tmp_path, PICTURE)


@pytest.mark.parametrize(
    ("shape", "by_column", "words"),
    [
        ((1, 10**6, 10**6), False, "over the limit of 4 GiB"),
        ((10**12, 2, 3), True, "Fortran order.* over the limit"),
        ((10**12, 2, 3), False, "too short"),
        ((10**12, 0), False, "no values"),
        ((-1, 2, 3), False, "no values"),
    ],
)
def test_a_header_is_not_taken_at_its_word(tmp_path, shape, by_column, words):
    with (tmp_path / "x.npy").open("wb") as file:
        header = {"shape": shape, "fortran_order": by_column, "descr": "<f4"}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.write(tmp_path / "x.npy", "x.npy")
    for name in ("x.npy", "x.npz"):
        with pytest.raises(InputError, match=words):
            read(tmp_path / name, ROWS[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".npy", ".npz", ".png", ".jpg", ".tif", ".gif", ".webp"])
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_any_damage_to_a_file_is_harmless_or_is_bad_input(tmp_path, suffix, data):
    path, pixels = tmp_path / f"a{suffix}", np.arange(72, dtype=np.uint8).reshape(1, 4, 6, 3)
    savers = {".npy": np.save, ".npz": np.savez_compressed}
    savers.get(suffix, lambda path, array: Image.fromarray(array[0]).save(path))(path, pixels)
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(content)
    try:
        assert all(arrays[0].shape == PICTURE.shape for arrays, _ in read(path, PICTURE))
    except InputError as error:
        assert path.name in str(error)

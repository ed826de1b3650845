"""The keys under `data:`."""

from typing import Annotated

from pydantic import BeforeValidator, PositiveInt

from gatecast_stages.artifact import ImageSteps
from gatecast_stages.frozen import Frozen
from gatecast_stages.options.samples import WaveformOptions
from gatecast_stages.options.scalings import SCALINGS, ScalingName


class ImageKeys(ImageSteps):
    """How a picture becomes a tensor: resize, crop or pad, `(pixel * scale - mean) / std`."""

    scaling: ScalingName | None = None
    """A usual `scale`, `mean` and `std` by name. Any of those that is given replaces its own."""

    @property
    def steps(self) -> ImageSteps:
        """The steps that were given outright, with the name spelled out."""
        given = ImageSteps(
            **{key: getattr(self, key) for key in self.model_fields_set - {"scaling"}}
        )
        return SCALINGS[self.scaling].steps.overlaid(given) if self.scaling else given


def as_image_keys(value: object) -> object:
    """Reads `image: NAME` as `image: {scaling: NAME}`."""
    return {"scaling": value} if isinstance(value, str) else value


_ByName = BeforeValidator(as_image_keys, json_schema_input_type=ScalingName | ImageKeys | None)


_ByRate = BeforeValidator(
    lambda value: {"rate": value} if isinstance(value, int) else value,
    json_schema_input_type=PositiveInt | WaveformOptions | None,
)


class Data(Frozen):
    calibration: str | None = None
    """A folder, a manifest, a text file, `.npy`, `.npz`, or `python:file.py:function`. A folder's
    hidden files are left out. A manifest's `text` column may also be called `sentence`,
    `sentence1`, `question`, `premise` or `query`, and `text_pair` may be `sentence2`, `context`,
    `hypothesis`, `passage`, `document` or `doc`. JSON has the same names as keys."""
    evaluation: str | None = None
    """The same, with optional labels. Only `verify` reads it. A column of labels is called `label`,
    `class`, `target`, `gt`, `category` or the like. Beside a column of files, the only other one
    counts too. An `.npz` file's labels are indices or one-hot rows."""
    truth: str | None = None
    """Its pictures' labels: a COCO JSON file, or a folder of YOLO files, masks or targets. Pictures
    count as masks if they have at most 64 colours, or two tones. Their names may end in `_mask`,
    `_gt` or the like. A YOLO line has a class, and a centre and a size in fractions. A picture
    without a YOLO file shows no object."""
    alphabet: str | None = None
    """A file with the symbols that a CTC model scores, to compare its text with transcripts. It has
    one on each line, perhaps with its index after it, or is a `vocab.json`. A symbol such as
    `<pad>` is no letter, and `<blank>` places the blank. SentencePiece's mark is a space, and so is
    a vertical bar if no symbol is. Case is ignored if the alphabet has only one."""
    classes: str | None = None
    """A file with one class's name on each line, where labels are names the model does not know. A
    name may have its number beside it, from 0 or from 1, and commas separate synonyms. Blank lines,
    comments and a header are left out, unless the number of scores shows that they are classes. For
    a detector, a file that does not fit only leaves the package without labels."""
    image: Annotated[ImageKeys | None, _ByName] = None
    """The name of a scaling of pixels, or keys. Each replaces what a hub model brings. `fit` also
    drops that model's `resize`, and any key turns its own picture processor off. Only `scaling`,
    `scale`, `mean`, `std` or an empty mapping, which means `0..1`, state the scaling."""
    audio: Annotated[WaveformOptions | None, _ByRate] = None
    """For WAV files and a model that takes a waveform: its sample rate in Hz, or keys."""
    processor: str | None = None
    """`hf:REPO` or a folder with the tokenizer or feature extractor, where the model has none."""

    @property
    def states_scaling(self) -> bool:
        """Whether the config states the scaling of pixels. `{}` states 0..1, and sizes nothing."""
        if self.image is None:
            return False
        given = self.image.model_fields_set
        return bool(not given or self.image.scaling or given & {"scale", "mean", "std"})

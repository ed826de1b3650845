"""The base of all options, and the simplest sets. Each kind has one, whatever the format."""

from typing import Annotated, ClassVar

from pydantic import Field

from gatecast_stages.frozen import Frozen


class Options(Frozen):
    """The base of a stage's options."""

    code_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that name a function of the user's, as `file.py:function`."""
    calibration_remedy: ClassVar[str | None] = None
    """For a stage that cannot work without calibration data: what to give it."""

    @property
    def reads_data(self) -> bool:
        """Whether the stage is given the calibration data, and so reruns when that changes."""
        return False


class ExportOptions(Options):
    """Export a PyTorch model."""

    opset: Annotated[int, Field(ge=11, le=23)] = 20
    """The ONNX opset, where the export is to ONNX."""


class OptimizeOptions(Options):
    """Simplify the graph without changing what it computes."""


class RewriteOptions(Options):
    """Apply one exact graph rewrite. Repairs insert this stage."""


class SampledOptions(RewriteOptions):
    """Apply a rewrite that goes by what the calibration samples show."""

    @property
    def reads_data(self) -> bool:
        return True


class PythonOptions(Options):
    """Edit the model with a function of your own."""

    code_fields = ("call",)

    call: str
    """`file.py:function`, called as `function(source: Path, destination: Path)`."""

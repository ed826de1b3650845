"""Opens a model of any format, by the class that the format or the runtime names."""

from pathlib import Path

from gatecast_stages.artifact import Artifact, Signature
from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.graph import Editor
from gatecast_stages.messages.measurements import Place, RuntimeSettings
from gatecast_stages.runner import Runner


def own_place(model: Artifact) -> Place:
    """Gives the format's own runtime on this machine, with its default settings."""
    return Place(runner=format_named(model.format).runner, settings=RuntimeSettings())


def open_runner(place: Place, path: Path, signature: Signature | None = None) -> Runner:
    settings = place.settings.model_copy(update={"signature": signature} if signature else None)
    runner: Runner = resolve(place.runner)(path, settings)
    return runner


def open_editor(model: Artifact) -> Editor:
    editor: Editor = resolve(str(format_named(model.format).editor))(model.path)
    return editor

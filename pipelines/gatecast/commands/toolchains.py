"""`gatecast toolchains`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gatecast.commands.arguments import Data, Evaluation, Image, Overrides, Targets, examples
from gatecast.commands.output.tables import print_table
from gatecast_stages.errors import GatecastError, InputError, suggest

if TYPE_CHECKING:
    from gatecast.workers.toolchains import Toolchain

app = typer.Typer(
    help="List, install or remove the environments that stages run in.",
    epilog=examples("toolchains", "toolchains install configs/resnet18.yaml"),
)


@app.callback(invoke_without_command=True)
def _by_default(context: typer.Context) -> None:
    if not context.invoked_subcommand:
        list_toolchains()


@app.command("list", epilog=examples("toolchains list"))
def list_toolchains() -> None:
    """Show each toolchain with its size."""
    from rich.filesize import decimal

    from gatecast.storage.pruning import size_of
    from gatecast.system.home import home

    current = {toolchain.folder: toolchain for toolchain in _known().values()}
    rows = [
        (t.name, "installed", decimal(size_of(folder))) if t.installed else (t.name, "absent", "")
        for folder, t in current.items()
    ]
    others = (folder for folder in _folders() if folder not in current)
    rows += [(folder.name, "variant or outdated", decimal(size_of(folder))) for folder in others]
    print_table(("toolchain", "state", "size"), rows)
    print(f"They are in {home() / 'toolchains'}")


@app.command(
    epilog=examples(
        "toolchains install runtimes",
        "toolchains install configs/resnet18.yaml",
        "toolchains install model.onnx --target litert",
    )
)
def install(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME_OR_CONFIG...",
            help="Toolchains, or configs or models, for all that their runs need.",
        ),
    ],
    targets: Targets = None,
    data: Data = None,
    evaluation: Evaluation = None,
    image: Image = None,
    overrides: Overrides = None,
) -> None:
    """Install toolchains ahead, to run offline later."""
    from gatecast.engine.toolchains import toolchains_for
    from gatecast.planning.load import load, names_a_model
    from gatecast.storage import active_runs

    wanted, known = [], _known()
    for name in names:
        if name in known:
            wanted.append(known[name])
        elif os.path.isfile(name) or names_a_model(name):
            plan = load(
                name, overrides or (), targets, data=data, evaluation=evaluation, image=image
            )
            wanted += toolchains_for(plan)
        else:
            raise InputError(f'"{name}" is no toolchain and no config. {suggest(name, known)}')
    with active_runs.running(f"install-{os.getpid()}"):
        for toolchain in dict.fromkeys(wanted):
            if toolchain.installed:
                print(f"The {toolchain.name} toolchain is already installed")
            toolchain.install(print)


@app.command(epilog=examples("toolchains remove torch"))
def remove(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME...",
            help="As listed. A name takes its variants too.",
            autocompletion=lambda: list(_known()),
        ),
    ],
) -> None:
    """Remove toolchains. A run that needs one installs it again."""
    from gatecast.storage import active_runs
    from gatecast.system import atomic

    folders: dict[str, list[Path]] = {}
    for folder in _folders():
        for name in (folder.name, folder.name.rpartition("-")[0]):
            folders.setdefault(name, []).append(folder)
    for name in set(names) - folders.keys():
        raise InputError(f'no toolchain "{name}" is installed. {suggest(name, folders)}')
    with active_runs.paused() as runs:
        if runs:
            raise GatecastError("a run is in progress and may need it. Try again when it has ended")
        for folder in {folder for name in names for folder in folders[name]}:
            atomic.remove(folder)
            print(f"Removed {folder.name}")


def _known() -> "dict[str, Toolchain]":
    from gatecast.workers.toolchains import Toolchain
    from gatecast.workers.web_toolchain import WebToolchain
    from gatecast_stages.catalog import declared
    from gatecast_stages.stage import Lock

    toolchains = (*(Toolchain(lock.name) for lock in declared(Lock)), WebToolchain())
    return {toolchain.name: toolchain for toolchain in toolchains}


def _folders() -> list[Path]:
    from gatecast.system.home import home

    return sorted(path for path in (home() / "toolchains").glob("[!.]*") if path.is_dir())

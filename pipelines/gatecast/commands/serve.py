"""The commands that put configs on Prefect."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gatecast.commands.arguments import Out, examples
from gatecast_stages.errors import InputError

if TYPE_CHECKING:
    from gatecast.orchestration.deployments import Deployment

app = typer.Typer()

Paths = Annotated[
    list[Path], typer.Argument(metavar="CONFIG_OR_FOLDER...", help="Configs, or folders of them.")
]
Cron = Annotated[str | None, typer.Option(metavar="CRON", help="When to build each whole folder.")]
Zone = Annotated[str, typer.Option(metavar="ZONE", help="The time zone of --schedule.")]


@app.command(epilog=examples('serve configs/ --schedule "0 2 * * *"'))
def serve(
    paths: Paths,
    out: Out = "artifacts",
    schedule: Cron = None,
    timezone: Zone = "UTC",
    port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help="Start a server on this port. Default: 4200, unless one is configured.",
        ),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=2, help="The most runs at once. Default: 3, and one more for each further folder."
        ),
    ] = None,
) -> None:
    """Serve configs as Prefect deployments.

    They are convert/NAME and nightly/NAME.
    """
    import socket

    from gatecast.orchestration import serving
    from gatecast.storage.addresses import checked_address

    deployments = _deployments(paths, schedule, timezone, socket.gethostname())
    serving.serve(deployments, checked_address(out), port, limit)


@app.command(epilog=examples("prefect-yaml configs/ --pool builders > prefect.yaml"))
def prefect_yaml(
    paths: Paths,
    pool: Annotated[str, typer.Option(metavar="NAME", help="The work pool.")],
    out: Out = "artifacts",
    schedule: Cron = None,
    timezone: Zone = "UTC",
    directory: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Where workers have their copy of the working directory."),
    ] = None,
) -> None:
    """Print a prefect.yaml that deploys configs to a work pool."""
    from gatecast.orchestration.deployments import prefect_yaml
    from gatecast.storage.addresses import checked_address

    if not pool.strip():
        raise InputError("--pool is empty. Name a work pool")
    deployments = _deployments(paths, schedule, timezone, pool)
    print(
        prefect_yaml(deployments, pool, directory or str(Path.cwd()), checked_address(out)), end=""
    )


def _deployments(
    paths: list[Path], cron: str | None, timezone: str, owner: str
) -> "list[Deployment]":
    from gatecast.config.document import Document
    from gatecast.config.schedule import Schedule
    from gatecast.orchestration.deployments import deployments_of
    from gatecast.orchestration.served import discover

    schedule = None
    if cron is not None:
        if not any(path.is_dir() for path in paths):
            raise InputError("--schedule is for a folder. Give a single config `schedule:` instead")
        options = Document("", origins={("cron",): "--schedule", ("timezone",): "--timezone"})
        schedule = options.validate(Schedule, {"cron": cron, "timezone": timezone})
    served = discover(paths, lambda text: print(text, file=sys.stderr))
    return deployments_of(served, schedule, owner)

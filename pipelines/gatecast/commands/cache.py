"""`gatecast cache`."""

from typing import Annotated

import typer

from gatecast.commands.arguments import examples
from gatecast.commands.output.tables import print_table

app = typer.Typer(
    help="Show or shrink the store and the logs. Safe during a run.",
    epilog=examples("cache", "cache prune --days 7"),
)


@app.callback(invoke_without_command=True)
def _by_default(context: typer.Context) -> None:
    if not context.invoked_subcommand:
        size()


@app.command(epilog=examples("cache size"))
def size() -> None:
    """Show what the cache holds."""
    from rich.filesize import decimal

    from gatecast.storage import pruning
    from gatecast.system.home import home

    found = pruning.items()
    parts = {part: [item for item in found if item.part == part] for part in pruning.PARTS}
    rows = (
        (part, str(len(items)), decimal(sum(item.size for item in items)))
        for part, items in (parts | {"total": found}).items()
    )
    print_table(("part", "entries", "size"), rows)
    print(f"It is in {home()}")


@app.command(epilog=examples("cache prune --days 7 --max-gb 20"))
def prune(
    days: Annotated[float, typer.Option(min=0, help="Remove what was not used for so long.")] = 30,
    max_gb: Annotated[
        float | None, typer.Option(min=0, help="Then remove the oldest until the rest fits.")
    ] = None,
) -> None:
    """Remove what has not been used lately."""
    from rich.filesize import decimal

    from gatecast.storage import pruning

    removed, spared = pruning.prune(days, float("inf") if max_gb is None else max_gb * 1e9)
    print(f"Removed {len(removed)} entries, {decimal(sum(item.size for item in removed))}")
    if spared:
        print(f"Kept {len(spared)} that a run in progress may be using")


@app.command(epilog=examples("cache clear"))
def clear() -> None:
    """Remove it all. Toolchains, the history and published models stay."""
    prune(days=0, max_gb=0)

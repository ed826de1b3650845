"""The commands for builds over time."""

import typer

from gatecast.commands import serving

app = typer.Typer()

for module in (serving,):
    app.add_typer(module.app)

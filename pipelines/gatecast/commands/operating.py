"""The commands for builds over time."""

import typer

app = typer.Typer()

"""The gate alone, on two model files."""

import typer

app = typer.Typer()

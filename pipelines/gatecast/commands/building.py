"""The commands that work on one config."""

import json
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML config.")]
Out = Annotated[
    Path, typer.Option(metavar="DIR", help="Where builds that pass go: a folder, or s3://...")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a key, as in gate.threads=2 or stages.quantize.ranges=minmax.",
    ),
]


@app.command(epilog="Example: gatecast run configs/resnet18.yaml --set gate.repair=false")
def run(
    config: ConfigPath,
    out: Out = Path("artifacts"),
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Rerun stages and timings.")] = False,
    refresh: Annotated[bool, typer.Option("--refresh", help="Look for a newer hub model.")] = False,
    overrides: Overrides = None,
) -> None:
    """Build every target of a config."""
    from gatecast.config.project import load
    from gatecast.orchestration import api_is_configured
    from gatecast.planning.plan import make_plan
    from gatecast.printing import print_result
    from gatecast.runs import run_plan
    from gatecast.terminal import TerminalMonitor

    plan = make_plan(load(config, overrides or ()))
    if api_is_configured():
        from gatecast.orchestration.flows import run_reported

        result = run_reported(plan, out, TerminalMonitor(), not no_cache, refresh)
    else:
        result = run_plan(plan, out, TerminalMonitor(), not no_cache, refresh)
    print_result(result, stderr=as_json)
    if as_json:
        print(result.model_dump_json(indent=2))
    raise typer.Exit(result.exit_status)


@app.command(epilog="Example: gatecast check configs/resnet18.yaml")
def check(config: ConfigPath, overrides: Overrides = None) -> None:
    """Validate a config, and print its plan: one chain per target."""
    from gatecast.config.project import load
    from gatecast.planning.plan import make_plan
    from gatecast.printing import print_plan

    print_plan(make_plan(load(config, overrides or ())))


@app.command(epilog="Example: gatecast init timm:resnet18.a1_in1k > resnet18.yaml")
def init(model: Annotated[str, typer.Argument(help="As `model:` in a config.")]) -> None:
    """Inspect a model, and print a config for it."""
    from gatecast.starter import starter_config
    from gatecast.terminal import TerminalMonitor

    print(starter_config(model, TerminalMonitor()))


@app.command(epilog="Example: gatecast schema > gatecast.schema.json")
def schema() -> None:
    """Print the JSON Schema of a config, for editors."""
    from gatecast.config.json_schema import json_schema

    print(json.dumps(json_schema(), indent=1))

"""The commands that work on one config or one model."""

import json
from typing import Annotated

import typer

from gatecast.commands.arguments import (
    AsJson,
    Data,
    Evaluation,
    Image,
    Out,
    Overrides,
    Targets,
    examples,
)
from gatecast.commands.output.tables import print_table

app = typer.Typer()

_WITHOUT_A_CONFIG = (
    "Without a config, give any key with dots, as in --set gate.threads=2. "
    "Or let `gatecast init MODEL` start a config."
)
_MODEL = "a model's path, timm:NAME, torchvision:NAME, hf:REPO or python:file.py:function"
Subject = Annotated[
    str, typer.Argument(metavar="CONFIG_OR_MODEL", help=f"A YAML config, or {_MODEL}.")
]


@app.command(
    epilog=examples(
        "run model.onnx --target onnx-int8 --data photos/ --image imagenet",
        "run timm:resnet18.a1_in1k -t onnx -t litert-dynamic",
        "run configs/resnet18.yaml --set gate.repair=false",
    )
)
def run(
    config: Subject,
    targets: Targets = None,
    data: Data = None,
    evaluation: Evaluation = None,
    image: Image = None,
    overrides: Overrides = None,
    out: Out = "artifacts",
    as_json: AsJson = False,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Rerun stages and timings.")] = False,
    refresh: Annotated[bool, typer.Option("--refresh", help="Look for a newer hub model.")] = False,
) -> None:
    """Build a model's targets, and publish those that pass."""
    from gatecast.commands.output.progress import TerminalMonitor
    from gatecast.commands.output.result import print_result
    from gatecast.orchestration import api_is_configured
    from gatecast.planning.load import load, names_a_model
    from gatecast.workflows.run import run_plan

    plan = load(config, overrides or (), targets, data=data, evaluation=evaluation, image=image)
    monitor = TerminalMonitor()
    if api_is_configured():
        from gatecast.orchestration.flows import run_reported

        result = run_reported(plan, out, monitor, not no_cache, refresh)
    else:
        result = run_plan(plan, out, monitor, not no_cache, refresh)

    def command(target: str | None) -> list[str]:
        given = {"--data": data, "--evaluation": evaluation, "--image": image}
        given |= {"--out": None if out == "artifacts" else out}
        given |= {"--target": None if plan.project.config.stages else target}
        # A bare model has only the targets that are named, and no others to set options for.
        others = tuple(f"targets.{name}." for name in plan.targets if name != target)
        dropped = others if names_a_model(config) or plan.project.config.stages else ()
        sets = [("--set", one) for one in overrides or () if not one.startswith(dropped)]
        pairs = [*((flag, str(value)) for flag, value in given.items() if value), *sets]
        return ["gatecast", "run", config, *(word for pair in pairs for word in pair)]

    print_result(result, command, stderr=as_json)
    if names_a_model(config) and any(b.stopped_at and not b.next_step for b in result.builds):
        monitor.note(_WITHOUT_A_CONFIG)
    if as_json:
        print(result.model_dump_json(indent=2))
    raise typer.Exit(result.exit_status)


@app.command(epilog=examples("check configs/resnet18.yaml", "check model.onnx --target litert"))
def check(
    config: Subject,
    targets: Targets = None,
    data: Data = None,
    evaluation: Evaluation = None,
    image: Image = None,
    overrides: Overrides = None,
) -> None:
    """Validate, and print the plan without running it."""
    from gatecast.commands.output.plan import print_plan
    from gatecast.engine.toolchains import toolchains_for
    from gatecast.planning.load import load
    from gatecast.planning.scaling import rests_on_scaling

    plan = load(config, overrides or (), targets, data=data, evaluation=evaluation, image=image)
    stated = plan.project.config.data.states_scaling
    if not stated and rests_on_scaling(plan, quantized_source=True):
        from gatecast.commands.output.progress import TerminalMonitor
        from gatecast.workflows.check import look_for_scaling

        look_for_scaling(plan, TerminalMonitor())
    print_plan(plan, toolchains_for(plan))


@app.command(epilog=examples("init timm:resnet18.a1_in1k > resnet18.yaml"))
def init(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=f"As in a config: {_MODEL}.")],
) -> None:
    """Inspect a model, and print a config for it."""
    from gatecast.commands.output.progress import TerminalMonitor
    from gatecast.workflows.init import starter_config

    print(starter_config(model, TerminalMonitor()))


@app.command(epilog=examples("targets"))
def targets() -> None:
    """List what a model can be built into."""
    from gatecast.steps import all_targets

    print_table(("target", "result"), ((n, t.description) for n, t in all_targets().items()))


@app.command(epilog=examples("schema > gatecast.schema.json", "schema --markdown"))
def schema(
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print a reference of every key instead.")
    ] = False,
) -> None:
    """Print the JSON Schema of a config, for editors."""
    from gatecast.planning.json_schema import json_schema
    from gatecast.planning.reference import reference

    print(reference() if markdown else json.dumps(json_schema(), indent=1))

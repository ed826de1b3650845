"""The gate alone, on two model files."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from gatecast.commands.arguments import AsJson, Image, examples

app = typer.Typer()


@app.command(
    epilog=examples(
        "compare main.onnx branch.onnx --markdown comment.md",
        "compare float.tflite int8.tflite --data photos/ --image 0..1 --max-ratio 0.8",
    )
)
def compare(
    baseline: Annotated[Path, typer.Argument(metavar="BASELINE", help="The model as it was.")],
    candidate: Annotated[Path, typer.Argument(metavar="CANDIDATE", help="The model to judge.")],
    as_json: AsJson = False,
    max_ratio: Annotated[
        float | None,
        typer.Option(
            metavar="R",
            help="The candidate's latency over the baseline's. "
            "Default: 1.10, or between formats 2 and 1 ms.",
        ),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option("--data", "-d", metavar="SAMPLES", help="Default: generated inputs."),
    ] = None,
    image: Image = None,
    outputs: Annotated[
        Literal["enforce", "off"], typer.Option(help="Whether outputs are compared.")
    ] = "enforce",
    signature: Annotated[
        Literal["enforce", "off"],
        typer.Option(help="With off, names, layout and quantized inputs and outputs may differ."),
    ] = "enforce",
    threads: Annotated[
        list[int] | None, typer.Option(metavar="N", help="For each model. Repeat it for a sweep.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Any key of a config, as in gate.max_size_mb=5 or gate.runtime.delegate=false.",
        ),
    ] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write Markdown.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
) -> None:
    """Gate one model file against another, with no config."""
    from gatecast.commands.output.progress import TerminalMonitor
    from gatecast.commands.output.result import print_comparison
    from gatecast.config.overrides import image_overrides
    from gatecast.reporting import pull_request
    from gatecast.result import EXIT_STATUS, STATUS_OF
    from gatecast.workflows.compare import compare as compare_models
    from gatecast_stages.errors import InputError

    files = [
        (p, f) for p, f in ((markdown, pull_request.markdown), (junit, pull_request.junit)) if p
    ]
    for path, _ in files:
        if path.is_dir() or path.resolve() in (baseline.resolve(), candidate.resolve()):
            raise InputError(f"{path} is a folder or one of the models. Name another file to write")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror}") from None
    given = {"max_ratio": max_ratio, "outputs": outputs, "threads": threads}
    gate = {key: value for key, value in given.items() if value is not None}
    overrides = [*(overrides or ()), *image_overrides(image)]
    stage = compare_models(
        baseline, candidate, gate, data, overrides, TerminalMonitor(), signature == "enforce"
    )
    print_comparison(stage, stderr=as_json)
    if as_json:
        print(stage.model_dump_json(indent=2))
    for path, render in files:
        path.write_text(render(stage, str(baseline), str(candidate)), "utf-8", "replace")
    raise typer.Exit(EXIT_STATUS[STATUS_OF[stage.verdict]])

"""The commands for builds over time."""

from typing import Annotated

import typer

from gatecast.commands.arguments import Out, examples
from gatecast.commands.output.tables import print_table

app = typer.Typer()

Name = Annotated[str, typer.Argument(metavar="NAME", help="A model's name.")]
Target = Annotated[str | None, typer.Argument(metavar="[TARGET]", help="Default: every target.")]
Version = Annotated[str | None, typer.Option(metavar="VERSION", help="As `versions` lists it.")]


@app.command(epilog=examples("history resnet18 --failed"))
def history(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Default: all.")] = None,
    limit: Annotated[int, typer.Option(min=0, max=10**9, help="How many runs. 0 is all.")] = 20,
    failed: Annotated[bool, typer.Option("--failed", help="Only those that did not pass.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print them as JSON.")] = False,
) -> None:
    """List the runs on this machine, the newest first."""
    from rich.filesize import decimal

    from gatecast.reporting.history import read
    from gatecast_stages.errors import suggest

    entries = read(name, limit, failed)
    if as_json:
        print("[" + ",\n ".join(entry.model_dump_json() for entry in entries) + "]")
    elif not entries and name and (known := {one.name for one in read()}) and name not in known:
        print(f'No run of "{name}" is recorded. {suggest(name, known)}')
    elif not entries:
        print("No such run is recorded.")
    else:
        rows = (
            (
                f"{entry.started.astimezone():%Y-%m-%d %H:%M}",
                entry.name,
                build.target,
                build.status,
                f"{build.latency_ms:.4g} ms" if build.latency_ms else "",
                decimal(build.size_bytes) if build.size_bytes else "",
                build.version or f"at {build.stopped_at}: {build.cause or ''}".partition("\n")[0],
            )
            for entry in entries
            for build in entry.builds
        )
        print_table(("started", "name", "target", "status", "latency", "size", "outcome"), rows)


@app.command(epilog=examples("versions resnet18"))
def versions(name: Name, target: Target = None, out: Out = "artifacts") -> None:
    """List a model's published versions."""
    from gatecast.publishing.versions import LINKS, versions_of

    rows = []
    for kept in versions_of(out, name, target):
        links, withdrawn = {link: kept.at(link) for link in LINKS}, kept.withdrawn()
        for version in reversed(kept.all()):
            if manifest := kept.manifest(version):
                marks: list[str] = [link for link in LINKS if links[link] == version]
                marks += ["rolled back"] * (manifest["model"].get("digest") in withdrawn)
                rows.append((kept.folder, version, ", ".join(marks)))
    print_table(("target", "version", "role"), rows)


@app.command(epilog=examples("rollback resnet18 onnx-int8"))
def rollback(name: Name, target: Target = None, to: Version = None, out: Out = "artifacts") -> None:
    """Point `latest` at the version before. Nightly builds will not publish this model again."""
    from gatecast.publishing.versions import versions_of

    found = versions_of(out, name, target)
    chosen = [kept.earlier() if to is None else kept.usable(to) for kept in found]
    for kept, version in zip(found, chosen, strict=True):
        kept.roll_back(version)
        print(f"{kept.folder}: latest is now {version}")


@app.command(epilog=examples("accept resnet18"))
def accept(
    name: Name, target: Target = None, version: Version = None, out: Out = "artifacts"
) -> None:
    """Pin the baseline that later builds are compared with."""
    from gatecast.publishing.versions import versions_of

    found = versions_of(out, name, target)
    chosen = [kept.usable(version or str(kept.at("latest"))) for kept in found]
    for kept, pinned in zip(found, chosen, strict=True):
        kept.pin(pinned)
        print(f"{kept.folder}: the baseline is now {pinned}")

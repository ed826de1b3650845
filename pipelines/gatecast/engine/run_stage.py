"""Gets a stage's output: from the store if nothing has changed, and otherwise from a worker.

The key covers the input's hash and signature, the options, the code of every gatecast or plugin
module that the stage imports, the toolchain's lock and the content of the data. The record also
lists the files that the stage read. It is not kept if one of the project's was saved meanwhile.

Each converter, plugin and function of the user's gets a fresh child. On a small model, our own
graph stages share one, whose memory is already mapped. Any error ends it.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gatecast.engine.toolchains import EXECUTE, Imports, modules_for
from gatecast.measuring.placement import Placement, fingerprint_of, place
from gatecast.steps import Step
from gatecast.storage.code_keys import builders_of, digest_code
from gatecast.system.errors import MachineError
from gatecast.system.hashing import digest_of, digest_path, files_in
from gatecast.system.quiet_lock import working
from gatecast.workers.child import Child, TimeLimitError
from gatecast.workers.workspace import Workspace
from gatecast_stages.artifact import Artifact, Description
from gatecast_stages.catalog import declared, format_named
from gatecast_stages.errors import InputError, StageError, reading
from gatecast_stages.frozen import Frozen
from gatecast_stages.messages.feed import Feed
from gatecast_stages.metrics.kinds import all_kinds
from gatecast_stages.options.load import LoadOptions
from gatecast_stages.options.timed import TimedOptions
from gatecast_stages.stage import Format, Product, Receipt
from gatecast_stages.user_code.environment import digest_variable
from gatecast_stages.user_code.reads import digest_read

SMALL_BYTES = 200_000_000
"""Up to this size of its input, a stage may use more memory to save time."""
_MAX_CRASHES = 3


class StageRecord(Frozen):
    product: Product
    seconds: float
    digest: str | None
    """The object that the stage wrote, unless it changed nothing."""
    description: Description | None
    size_bytes: int
    reads: dict[str, str]
    """The digests of files and listings outside the store, by relative path where that can be."""
    variables: dict[str, str]
    """The digests of the environment variables that the user's code looked at."""


@dataclass(frozen=True)
class Work:
    """A step with all that it is given."""

    step: Step
    model: Artifact | None = None
    feed: Feed | None = None
    sides: Mapping[str, str] | None = None


@dataclass(frozen=True)
class Produced:
    record: StageRecord
    model: Artifact | None
    cached: bool


def stored(workspace: Workspace, work: Work) -> Produced | None:
    """Finds the output in the store, if nothing that it depends on has changed."""
    # A hub's revision is resolved anew on request, and a generator always runs.
    reuse = workspace.reuse and not getattr(work.step.options, "refresh", False)
    record = workspace.store.read("stages", _key(workspace, work), StageRecord) if reuse else None
    if record and _still_holds(workspace, record):
        return Produced(record, _model(workspace, work, record), cached=True)
    return None


def run_stage(workspace: Workspace, work: Work, log: Path, later: Imports) -> Produced:
    """Has a worker make the output, and stores it. The `later` imports are made meanwhile."""
    key, started = _key(workspace, work), time.time_ns()
    with working(workspace.monitor.note, work.step.gate.time_limit):
        record = _run_past_crashes(workspace, work, log, later)
    # A file that was saved while the stage ran may or may not be what the stage saw.
    if key == _key(workspace, work) and not _edited_since(started, workspace.folder, record):
        workspace.remember("stages", key, record)
    return Produced(record, _model(workspace, work, record), cached=False)


def _key(workspace: Workspace, work: Work) -> str:
    stage, options = work.step.stage, work.step.options
    if isinstance(options, LoadOptions):
        model = _source_at(Path(options.model), workspace) if options.is_path else options.model
        options = options.model_copy(update={"model": model, "refresh": False})
    readers = [format_named(stage.gives).describe] if stage.gives else []
    readers += builders_of(stage.from_source or stage.takes or stage.gives or "")
    readers += (kind.measure for kind in all_kinds() if stage.lossy)  # A search goes by them.
    return digest_of(
        stage.run,
        options.model_dump_json(),
        digest_code([*modules_for(work.step), *readers]),
        workspace.toolchain(stage.toolchain).digest,
        work.model and work.model.identity,
        work.feed and work.feed.identity,
        dict(work.sides or {}),
        (where := _place(workspace, work.step)) and _place_key(where),
    )


def _place(workspace: Workspace, step: Step) -> Placement | None:
    """Gives the place at which a search times its candidates."""
    gives = (step.stage.lossy or isinstance(step.options, TimedOptions)) and step.stage.gives
    return place(workspace, gives, step.gate.runtime) if gives else None


def _place_key(where: Placement) -> tuple[object, ...]:
    """A choice that was made by one device's timings does not hold for another of that name."""
    found = where.remote and (where.identity, fingerprint_of([where]))
    return where.setup.runner, where.settings.model_dump_json(), found


def _source_at(path: Path, workspace: Workspace) -> str:
    """Hashes a source with its folder, since equal graphs may have other weights beside them."""
    with reading(path):
        return digest_of(digest_path(path), _portable(path.parent, workspace.folder))


def own_reads(folder: Path, record: StageRecord) -> list[Path]:
    """The project's own files. Others, such as a hub's, are often fetched by the stage."""
    own = (folder / name for name in record.reads if not name.startswith(("/", "../")))
    return [path for path in own if path.is_file()]


def _edited_since(time_ns: int, folder: Path, record: StageRecord) -> bool:
    return any(path.stat().st_ctime_ns > time_ns for path in own_reads(folder, record))


def _still_holds(workspace: Workspace, record: StageRecord) -> bool:
    reads = ((workspace.folder / name, digest) for name, digest in record.reads.items())
    return (
        all(digest_read(path, digest_path) == digest for path, digest in reads)
        and all(digest_variable(name) == digest for name, digest in record.variables.items())
        and (not record.digest or workspace.store.holds(record.digest))
    )


def _run_past_crashes(workspace: Workspace, work: Work, log: Path, later: Imports) -> StageRecord:
    """Starts a stage again if it died while `Job.trying` a candidate, which it then drops."""
    with tempfile.TemporaryDirectory(dir=workspace.scratch) as marks:
        for crashes in range(_MAX_CRASHES):
            try:
                return _run(workspace, work, log, later, Path(marks))
            except StageError as error:
                marked = len(os.listdir(marks)) > crashes
                if not marked or isinstance(error, MachineError | TimeLimitError):
                    raise
                workspace.monitor.note(f"{work.step.id}: a candidate is dropped, since {error}")
        return _run(workspace, work, log, later, Path(marks))


def _run(workspace: Workspace, work: Work, log: Path, later: Imports, marks: Path) -> StageRecord:
    step, stage = work.step, work.step.stage
    root = Path(tempfile.mkdtemp(dir=workspace.scratch))
    output, scratch = root / "output", root / "scratch"
    output.mkdir()
    scratch.mkdir()
    destination = output / (format_named(stage.gives).filename if stage.gives else stage.kind)
    own = workspace.toolchain(stage.toolchain)
    for toolchain in later.keys() - {own}:
        workspace.workers.start_early(toolchain, later[toolchain])
    worker = workspace.ready_worker(own, modules_for(step))
    small = _is_small(work)
    plain = small and _only_edits_a_graph(step)
    with (worker.resident if plain else worker.child)(modules_for(step), log) as child:
        workspace.workers.start_early(own, later.get(own, ()))  # Sooner, it would delay the child.
        if small:
            child.call("gatecast_stages.worker.allocator:keep_freed_memory", step.gate.time_limit)
        reply = child.call(
            f"{EXECUTE}:run_stage",
            step.gate.time_limit,
            run=stage.run,
            options_type=f"{stage.options.__module__}:{stage.options.__qualname__}",
            options=step.options,
            destination=destination,
            scratch=scratch,
            marks=marks,
            model=work.model,
            feed=work.feed,
            sides={kind: workspace.store.folder(d) for kind, d in (work.sides or {}).items()},
            place=(where := _place(workspace, step)) and where.reached(),
        )
        if where and where.far:
            where.far[0].check_connected()
        receipt, description = Receipt.model_validate(reply), None
        workspace.ledger.add("stages", receipt.seconds)
        wrote = not receipt.product.unchanged
        # The stage's own process is quicker, unless the user's code may have changed it.
        reads_its_own = stage.gives and stage.takes in (stage.gives, "")
        if wrote and small and reads_its_own and not step.options.code_fields:
            description = _description(child, step, destination)
    if wrote and stage.gives and not description:
        description = _describe(workspace, step, destination, log)
    record = StageRecord(
        product=receipt.product,
        seconds=receipt.seconds,
        description=description,
        size_bytes=sum(file.stat().st_size for file in files_in(output)),
        digest=workspace.store.add(output) if wrote else None,
        reads={_portable(p, workspace.folder): digest_read(p, digest_path) for p in receipt.reads},
        variables={name: digest_variable(name) for name in receipt.variables},
    )
    if record.size_bytes >= SMALL_BYTES:  # As after a small graph with its weights in a side file.
        worker.dismiss_resident()
    shutil.rmtree(root, ignore_errors=True)  # On NFS, a dying child keeps its open files there.
    return record


def _is_small(work: Work) -> bool:
    """Whether the input is small. A source must be a plain graph, as others bring a framework."""
    step, options = work.step, work.step.options
    if isinstance(options, LoadOptions):
        is_graph = options.is_path and format_named(str(step.stage.gives)).editor
        return bool(is_graph) and os.path.getsize(options.model) < SMALL_BYTES
    return bool(work.model and work.model.size_bytes < SMALL_BYTES)


def _only_edits_a_graph(step: Step) -> bool:
    """Whether a stage is ours, runs no converter, and so leaves its process as it found it."""
    stage = step.stage
    ours = stage.run.startswith("gatecast_stages.") and not step.options.code_fields
    graphs = {(format.name, format.toolchain) for format in declared(Format) if format.editor}
    return ours and (stage.gives or stage.takes, stage.toolchain) in graphs


def _describe(workspace: Workspace, step: Step, path: Path, log: Path) -> Description:
    format = format_named(str(step.stage.gives))
    modules = (EXECUTE, format.describe)
    worker = workspace.ready_worker(workspace.toolchain(format.toolchain), modules)
    with worker.child(modules, log) as child:
        return _description(child, step, path)


def _description(child: Child, step: Step, path: Path) -> Description:
    reader = format_named(str(step.stage.gives)).describe
    try:
        reply = child.call(f"{EXECUTE}:describe", step.gate.time_limit, reader=reader, path=path)
    except InputError as error:
        if isinstance(step.options, LoadOptions):
            raise
        raise StageError(f"it wrote a model that cannot be read: {error}") from None
    return Description.model_validate(reply)


def _portable(path: Path, folder: Path) -> str:
    """Spells a path as relative if it could move with the project, so a copy checks its own."""
    for spelling in (folder, folder.resolve()):
        if path.is_relative_to(spelling):
            return str(path.relative_to(spelling))
    shared = Path(os.path.commonpath([path, folder.resolve()]))
    fixed = shared == Path(shared.anchor) or path.is_relative_to(Path.home() / ".cache")
    return str(path) if fixed else os.path.relpath(path, folder.resolve())


def _model(workspace: Workspace, work: Work, record: StageRecord) -> Artifact | None:
    if not (format := work.step.stage.gives):
        return None
    if not record.digest or not record.description:
        return work.model
    return Artifact(
        **dict(record.description),
        format=format,
        path=workspace.store.folder(record.digest) / format_named(format).filename,
        digest=record.digest,
        size_bytes=record.size_bytes,
    )

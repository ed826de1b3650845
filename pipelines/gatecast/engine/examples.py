"""Gathers the samples that a build's report shows, where the config asks for them.

This comes after every verdict, and its result goes to the report alone. Nothing is stored.
"""

from dataclasses import replace

from gatecast.engine.build import Built
from gatecast.engine.source import LoadedSource
from gatecast.gate.comparison import Comparison
from gatecast.measuring.model_process import Subject
from gatecast.measuring.run_gate import subject_of
from gatecast.system.quiet_lock import working
from gatecast.workers.workspace import Workspace
from gatecast_stages.messages.examples import Example, Examples, Legend, Panel, Shown

_PROMPTS = 3


def examples_of(built: Built, source: LoadedSource, workspace: Workspace) -> Examples | None:
    """Sets the source beside the final or rejected model, on the samples of its last gate."""
    if not any(outcome.step.gate.examples == "with-data" for outcome in built.outcomes):
        return None
    last = next((one for one in reversed(built.outcomes) if one.comparison), None)
    judged = last and last.report and last.report.fidelity and built.result.status != "error"
    if not (last and last.comparison and judged):
        return Examples(caption="There are none, since this model's outputs were not compared.")
    if not last.comparison.feed.path:
        return Examples(caption="There are none without samples. Add some with --data.")
    comparison, target = replace(last.comparison, baseline=source.model), built.result.target

    def gather() -> Examples:
        try:
            return _gathered(comparison, source, workspace, target)
        except Exception as error:  # No picture is worth the result of a build.
            workspace.monitor.note(f"warning: {target} has no examples. Its report says why")
            return Examples(caption=f"They could not be shown: {error}")

    return workspace.monitor.perform(f"{target}: examples", gather)


def _gathered(
    comparison: Comparison, source: LoadedSource, workspace: Workspace, target: str
) -> Examples:
    settings, recording = comparison.budget.settings, comparison.recording
    model = comparison.as_expected
    log = workspace.log("examples", target)
    before, after = (subject_of(workspace, one, settings, log) for one in (source.model, model))
    for side in (before, after):
        workspace.ready_worker(side.where.toolchain, side.where.modules)
    with working(workspace.monitor.note, settings.time_limit), before, after:
        for side in (before, after):
            if side is after or model.workload or not side.has_outputs(recording):
                side.spawn()
                side.load(settings.threads[0], recording.feed, recording.sizes[0])
        if model.workload:
            return _generated(before, after)
        return after.examples(before.outputs(recording), comparison, _legend(comparison, source))


def _legend(comparison: Comparison, source: LoadedSource) -> Legend:
    verify = comparison.budget.verify
    return Legend(
        class_names=source.feeds.class_names,
        alphabet=source.feeds.alphabet,
        tokenizer=source.feeds.tokenizer,
        box_order=verify.box_order if verify else None,
    )


def _generated(before: Subject, after: Subject) -> Examples:
    pairs = zip(before.generations(_PROMPTS), after.generations(_PROMPTS), strict=True)
    samples = (
        Example(
            name=f"sample {number}",
            change="unchanged" if one == other else "",
            given=Panel(text=one.prompt),
            outputs=(Shown(name="text", panels=(Panel(text=one.text), Panel(text=other.text))),),
        )
        for number, (one, other) in enumerate(pairs, 1)
    )
    return Examples(caption="What both make of the gate's first samples.", samples=tuple(samples))

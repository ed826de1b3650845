"""Checks every option, joins the gate settings, and refuses a chain that cannot work."""

import os
import re
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from gatecast.config.document import Document, Keys
from gatecast.config.gate_settings import GATE, GateSettings
from gatecast.config.items import Item, items_of
from gatecast.config.project import Project
from gatecast.config.schema import NAME_PATTERN
from gatecast.planning.data import check_other_files, evaluation_for, listing_for
from gatecast.planning.devices import has_gpu, on_its_device
from gatecast.planning.drafts import Draft, from_stages, from_target, target_named
from gatecast.planning.entrants import entrants
from gatecast.planning.routes import runs_here
from gatecast.planning.sources import check_function, load_step
from gatecast.repairs import all_repairs, with_pinned_repairs
from gatecast.steps import BEST, Chain, Step, Steps, all_targets, fresh_id
from gatecast.system.platforms import Platform
from gatecast_stages.catalog import format_named
from gatecast_stages.errors import InputError, suggest
from gatecast_stages.messages.verification import VerifyOptions
from gatecast_stages.options.calibrate import CalibrateOptions
from gatecast_stages.options.outputs import OutputBudgets
from gatecast_stages.options.package import Labelled
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.samples.listing import Listing

_FROM_THE_CONFIG = ("hardware", "goal")
"""Top-level keys that are the default of a stage's option of the same name."""
_KEPT_BY_VERIFY = {"latency", "outputs", "max_cold_start_s", *OutputBudgets.model_fields}
"""What a config allows `quantize`, `verify` must not then refuse."""


@dataclass(frozen=True)
class Plan:
    project: Project
    load: Step
    chains: tuple[Chain, ...]
    calibration: Listing | None
    evaluation: Listing | None

    @property
    def targets(self) -> dict[str, list[Chain]]:
        """The chains of each target. Only `best` has several."""
        return {name: list(same) for name, same in groupby(self.chains, lambda c: c.target)}

    @property
    def steps(self) -> list[Step]:
        """The steps of all chains."""
        return [step for chain in self.chains for step in chain.steps]

    @property
    def parts(self) -> list["Plan"]:
        """One plan for each way in which the targets load the model."""
        loads = {(c.load or self.load).stage: c.load or self.load for c in self.chains}
        return [
            replace(
                self,
                load=load,
                chains=tuple(c for c in self.chains if (c.load or self.load) == load),
            )
            for load in loads.values()
        ]

    @property
    def verifies_on_evaluation_data(self) -> bool:
        verified = (any(step.verifies for step in chain.steps) for chain in self.chains)
        return bool(self.evaluation) and all(verified)

    @property
    def has_pictures(self) -> bool:
        return any(data and data.kind == "images" for data in (self.calibration, self.evaluation))


def make_plan(project: Project) -> Plan:
    config, document = project.config, project.document
    items = items_of(document, "stages" if config.stages else "targets")
    loads = [load_step(project, _goal(item)) for item in (items[:1] if config.stages else items)]
    load = loads[0]
    with project.at("interpreter"):
        if config.interpreter and not os.access(project.file(config.interpreter), os.X_OK):
            raise InputError(f"{config.interpreter} is not a program. Name a Python")
    flow = _gate(document, document.data, ())
    chains: list[Chain] = []
    if config.stages:
        drafts = from_stages(document, items, str(load.stage.gives))
        chains.append(Chain("custom", _steps(project, drafts, flow)))
    for item, own in zip(items, loads, strict=True) if config.targets else ():
        if item.label.casefold() in (chain.target.casefold() for chain in chains):
            remedy = "Remove one, or give one a name of its own, as in {as: board}"
            raise document.error(item.keys, f"{item.label} is listed twice. {remedy}")
        for chain in _chains(project, item, str(own.stage.gives), flow):
            chains.append(chain if own == load else replace(chain, load=own))
    ids = {step.id for chain in chains for step in chain.steps}
    for id in sorted(project.stage_overrides.keys() - ids):
        message = f'no key or stage "{id}". {suggest(id, [*ids, *type(config).model_fields])}'
        raise document.error(("--set", id), message)
    check_other_files(project)
    listings = listing_for(project, "calibration"), evaluation_for(project, chains)
    return Plan(project, load, tuple(chains), *listings)


def _goal(item: Item) -> str | None:
    """Gives the format that a target or a first stage leads to, if it says. It is not checked."""
    named = item.options.get("to") or item.options.get("among") or item.name
    target = all_targets().get(str(named[0] if isinstance(named, list) else named))
    return target.format if target else None


def _chains(project: Project, item: Item, format: str, flow: GateSettings) -> list[Chain]:
    """Plans one entry of `targets`. `best` has a chain for each entrant."""
    document = project.document
    target = target_named(document, item)
    if not re.fullmatch(NAME_PATTERN, item.label) or item.label.casefold() == "reports":
        message = f'"{item.label}" cannot name the folder of a target. Use a word such as board'
        raise document.error((*item.keys, "as"), message)
    gate = flow.overlaid(_gate(document, item.options, item.keys))
    if target is BEST:
        return _entrants(project, item, format, gate)
    drafts = from_target(document, item, target, format, project.stage_overrides)
    return [Chain(item.label, _steps(project, drafts, gate))]


def _entrants(project: Project, item: Item, format: str, gate: GateSettings) -> list[Chain]:
    """One that lacks its samples is left out, unless `among` names it. It is then refused."""

    def has_its_data(drafts: list[Draft]) -> bool:
        needs = (_step(project, draft, gate).needs_calibration for draft in drafts)
        return bool(project.config.data.calibration) or not any(needs)

    return [
        Chain(item.label, _steps(project, drafts, gate), name, goal, among=among)
        for name, goal, among, drafts in entrants(project, item, format, gate)
        if name in among or has_its_data(drafts)
    ]


def _gate(document: Document, holder: dict[str, Any], keys: Keys) -> GateSettings:
    gate = document.validate(GateSettings, holder.get("gate", {}), (*keys, "gate"))
    known = [repair.name for repair in all_repairs()]
    for name in gate.repairs or ():
        if name not in known:
            message = f'unknown repair "{name}". {suggest(name, known)}'
            raise document.error((*keys, "gate", "repairs"), message)
    return gate


def _steps(project: Project, drafts: list[Draft], flow: GateSettings) -> Steps:
    giving = [draft for draft in drafts if draft.stage.gives]
    decisive = next((d for d in giving if d.stage.lossy), giving[-1] if giving else None)
    steps: list[Step] = []
    for draft, following in zip(drafts, (*drafts[1:], None), strict=True):
        gate = flow
        if flow.max_ratio and flow.max_ratio < 1 and draft is not decisive:
            gate = flow.model_copy(update={"max_ratio": None})  # No other stage means to speed up.
        if draft.stage.options is VerifyOptions:
            gate = _allowing(gate, steps)
        elif not giving or draft is not giving[-1]:
            gate = gate.without_absolute_budgets()  # They bind the final model alone.
        step = _step(project, draft, gate)
        if following and following.keys == draft.keys and following.stage.converts:
            # Nobody ships a format that a route passes through, so its speed is only reported.
            step = replace(step, serves=following.id)
        if refusal := _refusal(project, step, steps):
            raise project.document.error(draft.keys, refusal)
        if step.mode == "static" and not step.stage.calibrates_itself:
            steps = _calibrated_for(step, steps, project.document, drafts, draft.keys)
        steps.append(step)
    return with_pinned_repairs(tuple(part for step in steps for part in on_its_device(step)))


def _refusal(project: Project, step: Step, earlier: list[Step]) -> str | None:
    """Says why this step cannot work here, with the remedy."""
    stage, options = step.stage, step.options
    if not runs_here(stage):
        return (
            f"via: {stage.via} needs {stage.requires}, which is not built for {Platform.here()}. "
            "Remove `via`, or build on x86-64 Linux or macOS"
        )
    for other in earlier:
        if stage.needs_float and other.mode:
            remedy = "Remove one" if step.mode else f"Put {step.kind} before {other.kind}"
            return f"the model is already quantized. {remedy}"
        if other.stage.ends_chain:
            return f"{other.kind} ends a chain. Put this stage before it"
        if stage.gives and (lost := other.stage.embeds):
            return f"{step.kind} would lose the embedded {lost}. Put it before {other.kind}"
    if not project.config.data.calibration and step.needs_calibration:
        return step.needs_calibration
    has_data = project.config.data.calibration or project.config.data.evaluation
    if step.needs_samples and step.gate.outputs != "off" and not has_data:
        return (
            "only real samples can show what this quantization loses. Add "
            "`data: {calibration: FOLDER}` or `--data FOLDER`. 8-bit weights need none"
        )
    if isinstance(options, CalibrateOptions) and options.device == "cuda" and not has_gpu():
        return "device: cuda needs an NVIDIA GPU, and none was found. Use `device: auto`, or `cpu`"
    if stage.from_source:
        if not earlier or earlier[0].stage.takes != stage.from_source:
            return f"via: {stage.via} needs a {format_named(stage.from_source)} source. Remove it"
        if lost := next((s.id for s in earlier if s.stage.changes_function), None):
            return (
                f"via: {step.stage.via} starts again from the source, which would undo {lost}. "
                "Remove one of the two"
            )
    return None


def _step(project: Project, draft: Draft, gate: GateSettings) -> Step:
    document, kind = project.document, draft.stage.options
    shared = (key for key in _FROM_THE_CONFIG if key in kind.model_fields)
    merged = {key: getattr(project.config, key) for key in shared}
    view = replace(document, origins={("stage",): document.where(draft.keys)})
    for given, keys in (
        *draft.layers,
        (project.stage_overrides.get(draft.id, {}), ("--set", draft.id)),
    ):
        gate = gate.overlaid(_gate(document, given, keys))
        merged |= {key: value for key, value in given.items() if key != "gate"}
        view.origins |= {("stage", key): document.where((*keys, key)) for key in given}
    options = view.validate(kind, merged, ("stage",), beside=GATE)
    project = replace(project, document=view)
    for name in options.code_fields:
        if reference := getattr(options, name):
            check_function(project, reference, ("stage", name))
    with project.at("stage", "labels"):
        if isinstance(options, Labelled) and options.labels:
            project.file(options.labels)
    return Step(draft.id, draft.stage, options, gate, draft.pinned_via)


def _allowing(gate: GateSettings, earlier: list[Step]) -> GateSettings:
    """Loosens the settings for `verify` as far as the config has loosened an earlier stage's."""
    update: dict[str, Any] = {}
    for step in earlier:
        for key in step.gate.model_fields_set & _KEPT_BY_VERIFY:
            if (value := getattr(step.gate, key)) != getattr(gate, key):
                update[key] = value
    update["min_sqnr_db"] = min([gate.min_sqnr_db, *(step.gate.min_sqnr_db for step in earlier)])
    return gate.model_copy(update=update)


def _calibrated_for(
    step: Step, earlier: list[Step], document: Document, drafts: list[Draft], keys: Keys
) -> list[Step]:
    """Makes the earlier steps end in a calibration of the very model that `step` will get."""
    calibrations = [s for s in earlier if s.stage.calibrates and s.stage.takes == step.stage.takes]
    if not calibrations:
        raise document.error(keys, "static quantization needs ranges. Put `- calibrate` before it")
    last = calibrations[-1]
    index = earlier.index(last)
    if isinstance(step.options, QuantizeOptions) and step.options.needs_histograms:
        last = last.with_options(histograms=True)
    # A repair's rewrite goes in after a `verify`, where it would outdate the earlier calibration.
    if any(between.stage.gives or between.verifies for between in earlier[index:]):
        return [*earlier, replace(last, id=fresh_id("calibrate", {d.id for d in drafts}))]
    return [*earlier[:index], last, *earlier[index + 1 :]]

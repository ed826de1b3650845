"""Decides whether a plan rests on how pixels are scaled, and words the request for that fact."""

from collections.abc import Sequence

from gatecast.planning.plan import Plan
from gatecast.steps import Step
from gatecast_stages.artifact import ImageSteps
from gatecast_stages.catalog import declared
from gatecast_stages.errors import InputError
from gatecast_stages.options.adapt import AdaptOptions
from gatecast_stages.options.package import MetadataOptions
from gatecast_stages.options.scalings import SCALINGS
from gatecast_stages.stage import Source

VERDICT = "the verdict on accuracy"


def rests_on_scaling(plan: Plan, quantized_source: bool = False) -> str | None:
    """Name what would be wrong if the scaling were guessed, if anything would.

    A float conversion is right on any input, so a guess does it no harm.
    """
    steps = plan.steps
    if any(map(_builds_it_in, steps)):
        return "the scaling that is built into the model"
    pictures = plan.calibration and plan.calibration.kind == "images"
    if pictures and any(step.stage.calibrates or step.mode == "static" for step in steps):
        return "the quantized model's ranges"
    judged = any(step.gate.outputs != "off" for step in steps)
    if plan.has_pictures and judged and any(_is_lossy(s, quantized_source) for s in steps):
        return VERDICT
    return None


def check_scaling(plan: Plan) -> None:
    """Refuse the plan if the config itself shows that the fact is missing.

    Otherwise only the loaded model tells whether it takes floats, or brings its own scaling.
    """
    config, source = plan.project.config, plan.load.stage
    may_bring_one = any(s.gives_traits for s in declared(Source) if s.name == source.via)
    inputs = [(given.dtype or "", given.shape or ()) for given in config.inputs.values()]
    stated = config.data.states_scaling or may_bring_one
    if not stated and takes_float_pictures(inputs) and (what := rests_on_scaling(plan)):
        raise unstated_scaling(what)


def takes_float_pictures(inputs: Sequence[tuple[str, Sequence[int | str]]]) -> bool:
    """Tell from each input's dtype and shape. An integer input takes pixels as they are."""
    return any("float" in dtype and len(shape) in (3, 4) for dtype, shape in inputs)


def name_of_scaling(steps: ImageSteps) -> str | None:
    """Give the usual name of these steps' scale, mean and std, if they have one."""

    def figures(one: ImageSteps) -> list[object]:
        each = (value if isinstance(value, tuple) else (value,) for value in (one.mean, one.std))
        return [one.scale or 1 / 255, *([*dict.fromkeys(values)] for values in each)]

    named = (name for name, usual in SCALINGS.items() if figures(usual.steps) == figures(steps))
    return next(named, None)


def unstated_scaling(what: str, likely: Sequence[str] = ()) -> InputError:
    """Word the refusal. `likely` are the scalings that the model responds to best."""
    lines = [
        f"the model does not say how its pixels are scaled, and a wrong guess would spoil {what}. "
        "Say how it was trained, with --image NAME or with `image: NAME` under `data`:",
        *(f"  {name:<9} {scaling.meaning}" for name, scaling in SCALINGS.items()),
        "Beside other keys, write `image: {scaling: NAME, ...}`",
        "For any other, give the figures: `image: {mean: [R, G, B], std: [R, G, B]}`",
    ]
    if likely:
        lines.append(
            f"It is likely to be {' or '.join(likely)}: the model tells your pictures apart "
            "clearly worse with the other names. The training code has the last word"
        )
    return InputError("\n".join(lines))


def _builds_it_in(step: Step) -> bool:
    folds = isinstance(step.options, AdaptOptions) and step.options.fold_normalisation
    return folds or isinstance(step.options, MetadataOptions)


def _is_lossy(step: Step, quantized_source: bool) -> bool:
    """Whether a step quantizes, or moves a quantized model to a runtime that rounds otherwise."""
    return bool(step.mode) or (quantized_source and step.stage.changes_format)

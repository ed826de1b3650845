"""Gives each output of a model its kind."""

from collections.abc import Iterator, Sequence

from gatecast_stages.catalog import resolve
from gatecast_stages.errors import InputError
from gatecast_stages.metrics.kinds import OutputKind
from gatecast_stages.metrics.kinds.measure import Measure
from gatecast_stages.metrics.kinds.output import Output


def measures_for(
    outputs: Sequence[Output], kinds: Sequence[OutputKind]
) -> Iterator[tuple[str, Measure]]:
    """Yields each measure with its kind's name. A kind that is stated is never second-guessed."""
    left = list(outputs)
    for kind in kinds:
        stated = [output for output in left if output.stated and output.stated.kind == kind.name]
        unsaid = [output for output in left if not output.stated]
        for offered in filter(None, (stated, unsaid)):
            try:
                found: list[Measure] = list(resolve(kind.measure).find(offered))
            except InputError as error:
                raise _misfit(offered[0], str(error)) from None
            yield from ((kind.name, measure) for measure in found)
            left = [o for o in left if not any(o in measure.outputs for measure in found)]
    if left:
        raise _misfit(
            left[0],
            "its values do not read as that, or the outputs that go with it are not named too",
        )


def _misfit(output: Output, reason: str) -> InputError:
    kind = output.stated.kind if output.stated else "unknown"
    return InputError(f'gate.kinds gives the output {output.spec} the kind "{kind}", but {reason}')

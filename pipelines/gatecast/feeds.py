"""Joins a config's data with the source model's inputs and preprocessing."""

from functools import cached_property

from gatecast.digests import digest_files, digest_of
from gatecast.planning.plan import Plan
from gatecast.workspace import Workspace
from gatecast_stages.artifact import Artifact, ImageSteps, Traits
from gatecast_stages.samples.feed import Feed
from gatecast_stages.samples.listing import Listing


class Feeds:
    def __init__(self, plan: Plan, workspace: Workspace, source: Artifact, traits: Traits) -> None:
        self._workspace = workspace
        self._plan, self._source, self._traits = plan, source, traits

    @cached_property
    def calibration(self) -> Feed:
        """Generated inputs, where the config has no calibration data."""
        return self._feed(self._plan.calibration, self._plan.project.config.data.calibration)

    @cached_property
    def evaluation(self) -> Feed | None:
        listing, written = self._plan.evaluation, self._plan.project.config.data.evaluation
        return self._feed(listing, written, labelled=True) if listing else None

    @cached_property
    def image(self) -> ImageSteps:
        given = self._plan.project.config.data.image or ImageSteps()
        return (self._traits.image or ImageSteps()).overlaid(given)

    def _feed(self, listing: Listing | None, written: str | None, labelled: bool = False) -> Feed:
        inputs = self._source.signature.inputs
        if not listing or not written:
            return Feed(inputs=inputs)
        contents = digest_files([row.path for row in listing.rows])
        return Feed(
            inputs=inputs,
            path=self._plan.project.path(written),
            digest=digest_of(contents, [row.label for row in listing.rows]),
            image=self.image,
            labelled=labelled,
        )

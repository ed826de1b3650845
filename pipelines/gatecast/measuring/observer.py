"""Runs the two models of a gate, and notes what they do."""

import os
import random
from contextlib import suppress
from functools import partial
from itertools import starmap
from typing import Any

from gatecast.gate.comparison import FLOAT_SAMPLES, Comparison, Observations, Side
from gatecast.gate.outputs import judge_outputs
from gatecast.gate.report import Timing
from gatecast.gate.timing import time_pair
from gatecast.measuring.model_process import Subject, SubjectError
from gatecast.system.quiet_lock import quietly, working

GRACE_SECONDS = 1.5
"""How long after its budget a model is still waited for, so that a near miss gets a figure."""
DEVICE_SECONDS = 120
"""What copying a model to a device may add, or the device's being slower than the baseline's."""
LINK_SECONDS = 20
"""What the network may add to a call over SSH, for which the model has been sent ahead."""
OUTPUTS_WORTH_SECONDS = 30
"""A model that is rejected for its speed has its outputs compared only if that is this quick."""


class Observer:
    def __init__(
        self,
        comparison: Comparison,
        baseline: Subject,
        candidate: Subject,
        reference: Subject | None = None,
    ) -> None:
        self._both, self._comparison = (baseline, candidate), comparison
        self._reference = reference
        self._budget = comparison.budget
        self._waiting = (baseline.monitor.note, comparison.budget.settings.time_limit)
        self._at: tuple[int, dict[str, int]] | None = None
        self._cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        self._seen = Observations(
            Side(baseline.model),
            Side(candidate.model),
            same_machine=baseline.where.setup.location == candidate.where.setup.location,
        )

    def observe(self) -> Observations:
        seen, budget = self._seen, self._budget
        if self._recall():
            return seen
        try:
            with working(*self._waiting):
                self._move_to(budget.settings.threads[0], self._comparison.sizes[0])
            for threads, dims in self._comparison.conditions:
                seen.timings.append(self._timing_at(threads, dims))
            with working(*self._waiting):
                self._compare_outputs()
                self._generate()
                self._look_inside()
        except SubjectError as error:
            if not error.hung or error.subject is not self._both[1]:
                raise
            seen.hung = str(error)
        seen.before.peak_bytes, seen.after.peak_bytes = (side.peak_bytes for side in self._both)
        return seen

    def time(self, threads: int, dims: dict[str, int]) -> Timing:
        self._move_to(threads, dims)
        baseline, candidate = self._both
        # A new process here gives a model a new one over SSH, and on no other device.
        renewable = all(side.where.far or not side.where.remote for side in self._both)
        renewing = renewable and self._budget.latency == "enforce"
        renew = partial(self._renew, threads, dims) if renewing else None
        self._share_a_core(threads)
        together: dict[str, Any] = {}
        if baseline.where.far and candidate.where.far:
            together["elsewhere"] = partial(baseline.rounds_with, candidate, threads == 1)
        timing = time_pair([side.time for side in self._both], self._budget, renew, **together)
        for side in self._both if self._cores else ():
            side.pin(self._cores)
        paces = tuple(filter(None, (side.pace() for side in self._both)))
        return timing.model_copy(update={"dims": dims, "threads": threads, "paces": paces})

    def _timing_at(self, threads: int, dims: dict[str, int]) -> Timing:
        """Takes a timing on a quiet machine, unless an earlier gate has."""
        if known := self._comparison.passed_timing(threads, dims):
            with working(*self._waiting):
                self._move_to(threads, dims)
            return known
        if self._comparison.candidate.workload:  # Its rounds take seconds.
            sizes = ", ".join(f"{name} {size}" for name, size in dims.items())
            self._both[0].monitor.note(f"timing at {sizes}")
        remote = any(side.where.remote for side in self._both)
        return quietly(partial(self.time, threads, dims), *self._waiting, remote)

    def _recall(self) -> bool:
        """Takes over what an earlier gate timed and ran, so that `verify` loads no model again."""
        comparison, seen = self._comparison, self._seen
        starts, compares = comparison.known_starts, self._budget.settings.outputs != "off"
        if not (starts and self._budget.verify and compares):
            return False
        if not all(side.has_outputs(comparison.recording) for side in self._both):
            return False
        for side, start in zip((seen.before, seen.after), starts, strict=True):
            side.loaded, side.peak_bytes = start, start.peak_bytes
        seen.timings += filter(None, starmap(comparison.passed_timing, comparison.conditions))
        with working(*self._waiting):
            self._both[1].spawn()
            self._compare_recordings()
        return True

    def _renew(self, threads: int, dims: dict[str, int]) -> None:
        """Loads both models into new processes. Those tend to get the pages that were freed last,
        and their luck with them. So both are stopped first, and the order is left to chance."""
        sides = list(zip(self._both, self._comparison.feeds(dims), strict=True))
        for side, _ in random.sample(sides, 2):
            side.stop()
        for side, feed in random.sample(sides, 2):
            side.spawn()
            side.load(threads, feed, dims)
        self._share_a_core(threads)

    def _share_a_core(self, threads: int) -> None:
        """Pins both models to one core, since cores differ in speed and in their neighbours. With
        more threads the scheduler chooses, as it knows which cores are two halves of one."""
        if threads == 1 and self._cores:
            core = random.choice(self._cores)
            for side in self._both:
                side.pin([core])

    def _move_to(self, threads: int, dims: dict[str, int]) -> None:
        """Have both models loaded with these threads, and called once at this size."""
        if self._at == (threads, dims):
            return
        (baseline, candidate), seen = self._both, self._seen
        feeds = self._comparison.feeds(dims)
        if self._at and self._at[0] == threads:
            self._expect(baseline.resize(feeds[0], dims).seconds)
            after = candidate.resize(feeds[1], dims)
        else:
            baseline.spawn()
            candidate.spawn()
            before = baseline.load(threads, feeds[0], dims)
            seen.before.loaded = seen.before.loaded or before
            self._expect(before.seconds)
            after = candidate.load(threads, feeds[1], dims)
        seen.after.loaded = seen.after.loaded or after
        if candidate.patience:
            candidate.patience += 2 * after.call_seconds
        self._at = (threads, dims)

    def _expect(self, baseline_seconds: float) -> None:
        """Set how long the candidate is waited for, given what the baseline's start took."""
        candidate = self._both[1]
        if self._budget.latency == "enforce":
            allowed = self._budget.cold_start_limit(baseline_seconds) + GRACE_SECONDS
            both_far = all(side.where.far for side in self._both)
            link = LINK_SECONDS if both_far else DEVICE_SECONDS * candidate.where.remote
            candidate.patience = allowed + link

    def _compare_outputs(self) -> None:
        budget, slowest = self._budget, self._seen.slowest
        few = budget.settings.samples if budget.lossy else FLOAT_SAMPLES
        binding = budget.latency == "enforce" and self._seen.same_machine
        rejected_after = slowest.candidate_ms / 1000 if slowest and binding else 0
        if budget.settings.outputs == "off" or few * rejected_after > OUTPUTS_WORTH_SECONDS:
            return
        self._both[0].check_repeatable()
        self._compare_recordings()

    def _compare_recordings(self) -> None:
        """Compares outputs with the source's, which spares the baseline its run. Where they are not
        close enough, it compares with the baseline's, so that the right stage gets the blame."""
        (baseline, candidate), comparison, budget = self._both, self._comparison, self._budget
        recording = comparison.recording
        fidelity = None
        if reference := self._reference:
            with reference:
                if not reference.has_outputs(recording):
                    reference.spawn()
                    reference.load(budget.settings.threads[0], recording.feed, recording.sizes[0])
                fidelity = candidate.compare(reference.outputs(recording), comparison)
        if not fidelity or judge_outputs(fidelity, budget):
            fidelity = candidate.compare(baseline.outputs(recording), comparison)
        self._seen.fidelity = fidelity

    def _generate(self) -> None:
        """Has two models that generate answer the built-in prompts. A gate's report is stored and
        printed, so it holds nothing that was made from the user's samples."""
        seen, wanted = self._seen, self._budget.settings.examples != "off"
        if seen.fidelity and self._comparison.candidate.workload and wanted:
            for subject, side in zip(self._both, (seen.before, seen.after), strict=True):
                side.generations = subject.generations(0)

    def _look_inside(self) -> None:
        """Notes what the runtimes execute. One that cannot say must not change the verdict."""
        seen, budget = self._seen, self._budget
        slowest = seen.slowest if self._comparison.inspect and seen.same_machine else None
        if slowest:
            self._move_to(slowest.threads, slowest.dims)
        for subject, side in zip(self._both, (seen.before, seen.after), strict=True):
            with suppress(SubjectError):
                if slowest or (
                    side is seen.after and self._comparison.inspect and not budget.verify
                ):
                    side.execution = subject.execution()
                if slowest:
                    side.layers = subject.profile()

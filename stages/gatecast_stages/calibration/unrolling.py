"""Gives each frame the state that the source has there, so that a stage can read it alone."""

from collections.abc import Iterator

from gatecast_stages.errors import InputError
from gatecast_stages.inference.opening import open_runner, own_place
from gatecast_stages.inference.player import Player
from gatecast_stages.options import Options
from gatecast_stages.samples import prepared
from gatecast_stages.samples.fitting import fit
from gatecast_stages.samples.stream import Samples
from gatecast_stages.stage import Job


def run(job: Job[Options]) -> None:
    feed, signature = job.feed, job.model.signature
    assert feed
    runner = open_runner(own_place(job.model), job.model.path, signature)
    samples, player = Samples(feed), Player(runner, signature, feed)
    total = len(samples)

    def frames() -> Iterator[prepared.Sample]:
        stream = 0
        for done, entry in enumerate(samples, 1):
            stream += not entry.follows
            try:
                inputs = player.call(entry).inputs
            except InputError:
                raise
            except Exception as error:  # The runtimes' errors have no narrower base in common.
                raise InputError(
                    f"the source model does not run on frame {done} of the data. Check `state` "
                    f"and the length of a frame. Its runtime says: {error}"
                ) from None
            where = f"frame {done} of the data, with the state that the source gave it,"
            yield prepared.Sample(fit(inputs, feed.inputs, where), None, stream)
            job.progress(done, total)
        if stream == total:
            raise InputError(
                "each stream of the data has only one frame, so no state would ever be fed back "
                "and judged. Give longer streams: a WAV file, a folder of pictures and a value of "
                "`stream` are one each"
            )

    prepared.write(job.destination.parent, frames())

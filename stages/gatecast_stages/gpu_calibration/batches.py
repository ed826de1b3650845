"""The last step of calibration in batches: runs them on ONNX Runtime, on a GPU or on the CPU.

Three checks guard it. CUDA has to take part of the graph, and its errors never move the work to the
CPU. The first sample's extremes must match those from the model's own runtime. And the first batch
must give what its samples give one by one, since a fixed batch is freed by rewriting shapes. A GPU
may round differently from one batch to another, so there the order can affect the last bits.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import onnxruntime as ort

from gatecast_stages.calibration.probes import ExtremeProbes, ValueProbes
from gatecast_stages.calibration.stage import Observation, gather, samples_of
from gatecast_stages.errors import InputError, StageError, reason_of
from gatecast_stages.gpu_calibration.batch_graph import instrument
from gatecast_stages.gpu_calibration.exposing import GRAPH, GRAPH_JSON, REFERENCE, exposed
from gatecast_stages.inference.encoding import encode
from gatecast_stages.inference.parallel import map_in_threads
from gatecast_stages.onnx import FORMAT
from gatecast_stages.onnx.model import read, write
from gatecast_stages.onnx.providers import CPU, ProviderSession
from gatecast_stages.options.calibrate import CalibrateOptions
from gatecast_stages.runner import Array
from gatecast_stages.stage import Job, Product

DEFAULT_BATCH = 32
TOLERANCE = 1e-3
_CUDA = "CUDAExecutionProvider"

Arrays = list[Array]


def run(job: Job[CalibrateOptions]) -> Product:
    samples, folder = samples_of(job), job.sides["calibrate"]
    graph = GRAPH_JSON.validate_json((folder / GRAPH).read_bytes())
    plan = ExtremeProbes(graph)
    values = ValueProbes(graph) if job.options.histograms else None
    model = read(folder / FORMAT.filename)
    probes = [*plan.probes, *(values.probes if values else ())]
    instrument(model, [*graph.inputs, *exposed(graph)], probes)
    write(model, path := job.scratch / FORMAT.filename)
    del model
    engine = Engine(_session(path, job.options.device == "cuda"))
    size, specs = job.options.batch or DEFAULT_BATCH, job.model.signature.inputs
    inputs = map_in_threads(lambda entry: encode(entry.load(), specs), samples, ahead=size)

    def observations() -> Iterator[Observation]:
        rows = (row for batch in _batches(inputs, size) for row in engine.run(batch))
        for number, (probed, *thinned) in enumerate(rows):
            extremes = plan.extremes(list(probed))
            if not number:
                _check(extremes, np.load(folder / REFERENCE), graph.activations)
            yield extremes, values.binned(thinned, True) if values else ()

    product = gather(job, graph, observations(), len(samples))
    facts = {**product.facts, "device": job.options.device, "batch": engine.largest_batch}
    warnings = [f"samples ran one at a time, since {engine.refusal}"] if engine.refusal else []
    return Product(facts=facts, warnings=tuple(warnings))


class Engine:
    """Runs samples together, once it has seen that this gives what they give one by one."""

    def __init__(self, session: ProviderSession) -> None:
        self._session = session
        self.largest_batch = 1
        self.refusal: str | None = None

    def run(self, batch: list[Arrays]) -> list[Arrays]:
        """The outputs for each sample."""
        if len(batch) == 1 or self.refusal:
            return [self._together([sample])[0] for sample in batch]
        try:
            rows = self._together(batch)
        except InputError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no other base.
            self.refusal = f"a batch did not run: {reason_of(error)}"
            return self.run(batch)
        if self.largest_batch == 1:
            alone = [self._together([sample])[0] for sample in batch]
            one, other = ([row[0] for row in each] for each in (rows, alone))
            if not np.allclose(one, other, TOLERANCE, TOLERANCE / 10, equal_nan=True):
                self.refusal = "the model mixes the samples of a batch"
                return alone
        self.largest_batch = max(self.largest_batch, len(batch))
        return rows

    def _together(self, batch: list[Arrays]) -> list[Arrays]:
        arrays = batch[0] if len(batch) == 1 else map(np.concatenate, zip(*batch, strict=True))
        inputs = [*arrays, np.array([len(batch)], np.int64)]
        outputs = self._session.run(dict(zip(self._session.input_names, inputs, strict=True)))
        return [list(row) for row in zip(*outputs, strict=True)]


def _check(found: Array, expected: Array, names: Sequence[str]) -> None:
    """Raises unless each end of each range is within about one step of int8."""
    for name, one, other in zip(names, found, expected, strict=True):
        step = np.abs(other).max() / 256
        if np.isfinite(step) and not np.allclose(one, other, 0, max(step, TOLERANCE)):
            raise StageError(
                f'on the first sample, "{name}" spans {one[0]:.4g} to {one[1]:.4g} here, and '
                f"{other[0]:.4g} to {other[1]:.4g} on the model's own runtime. "
                "Set `device: cpu`, without `batch`"
            )


def _batches(samples: Iterable[Arrays], size: int) -> Iterator[list[Arrays]]:
    for _, alike in groupby(samples, lambda arrays: [array.shape for array in arrays]):
        while batch := list(islice(alike, size)):
            yield batch


def _session(path: Path, cuda: bool) -> ProviderSession:
    if not cuda:
        return ProviderSession(str(path), ort.SessionOptions(), CPU)
    ort.preload_dlls()
    # TF32 keeps 10 bits of mantissa, and the default search times every algorithm for every shape.
    settings = {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
    return ProviderSession(str(path), ort.SessionOptions(), _CUDA, settings)

"""TensorFlow's session, which is what Serving and the C API run a SavedModel in."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2

from gatecast_stages.messages.measurements import Execution, Layer, RuntimeSettings
from gatecast_stages.runner import Array, Runner, repeats
from gatecast_stages.tensorflow.runtimes import NO_WORK
from gatecast_stages.tensorflow.saved_model import SavedModel

_KERNEL = re.compile(r"^_(Mkl)?(Native)?(PadWith)?(Fused)?")


class TensorFlowRunner(Runner):
    def __init__(self, path: Path, settings: RuntimeSettings) -> None:
        super().__init__(path, settings)
        model = SavedModel.read(path)
        config = config_pb2.ConfigProto(
            intra_op_parallelism_threads=settings.threads,
            inter_op_parallelism_threads=-1,  # Ops run one after another, on the caller's thread.
            device_count={"GPU": 0},
        )
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        with self._session.graph.as_default():
            tf.compat.v1.saved_model.load(self._session, model.tags, str(path))
        self._feeds = list(model.flat.inputs.values())
        self._fetches = list(model.flat.outputs.values())
        # `Session.run` spends time in Python on every call, which no client in C or C++ pays.
        self._call = self._session._make_callable_from_options(
            config_pb2.CallableOptions(feed=self._feeds, fetch=self._fetches)
        )
        self._latest: Sequence[Array] = ()

    @property
    def runtime(self) -> str:
        return f"tensorflow {tf.__version__}"

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self._latest = inputs
        return [np.asarray(output) for output in self._call(*inputs)]

    def execution(self) -> Execution:
        if len(self._latest) != len(self._feeds):
            return Execution()  # TensorFlow shows its optimized graph only after a call.
        trace = self._trace(self._latest, config_pb2.RunOptions(output_partition_graphs=True))
        return Execution(ops=Counter(_working_ops(trace).values()))

    def profile(self, inputs: Sequence[Array]) -> list[Layer]:
        options = config_pb2.RunOptions(
            trace_level=config_pb2.RunOptions.SOFTWARE_TRACE, output_partition_graphs=True
        )
        best: dict[str, float] = {}
        for _ in repeats(at_most=8, seconds=1):
            trace = self._trace(inputs, options)
            spent: Counter[str] = Counter()  # An op in a loop is reported once for each turn.
            for step in (s for device in trace.step_stats.dev_stats for s in device.node_stats):
                spent[step.node_name] += step.op_end_rel_nanos - step.op_start_rel_nanos
            best = {name: min(nanos, best.get(name, nanos)) for name, nanos in spent.items()}
        ops = _working_ops(trace)
        return [
            Layer(name=name, type=ops[name], ms=nanos / 1e6)
            for name, nanos in best.items()
            if name in ops
        ]

    def _trace(self, inputs: Sequence[Array], options: Any) -> Any:
        trace = config_pb2.RunMetadata()
        feeds = dict(zip(self._feeds, inputs, strict=True))
        self._session.run(self._fetches, feeds, options, trace)
        return trace


def _working_ops(trace: Any) -> dict[str, str]:
    """Each node's type as it is on any CPU: `_MklNativeFusedConv2D` is a `Conv2D`."""
    nodes = (node for graph in trace.partition_graphs for node in graph.node)
    return {node.name: _KERNEL.sub("", node.op) for node in nodes if node.op not in NO_WORK}

"""A float model with all that is known of its parameters and its activations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from gatecast_stages.graph import Editor, Graph, Layer
from gatecast_stages.options.quantize import QuantizeOptions
from gatecast_stages.quantization.activations import pixel_count
from gatecast_stages.quantization.recovery.activation_limits import useful_interval
from gatecast_stages.quantization.recovery.survey import Channels, Observe, survey


@dataclass(frozen=True)
class Network:
    graph: Graph
    layers: Mapping[str, Layer]
    levels: Mapping[str, int]
    """For each layer, the integer that its largest weights become."""
    channels: Mapping[str, Channels]
    channel_axis: int

    def pixels(self, name: str) -> float:
        """The values in one channel. A free side counts as a modest one."""
        return pixel_count(self.graph, name, self.channel_axis, free_side=32)


def network_of(editor: Editor, observe: Observe, options: QuantizeOptions) -> Network:
    graph = editor.graph
    layers = {op.name: layer for op in graph.ops if (layer := editor.layer(op))}
    levels = {op.name: editor.weight_levels(op, options) for op in graph.ops}
    useful = {
        name: replace(
            own,
            lows=own.lows.clip(*limits),
            highs=own.highs.clip(*limits),
            pixels=own.pixels.clip(*limits),
        )
        for name, own in survey(editor, layers, observe).items()
        for limits in [useful_interval(graph, name)]
    }
    return Network(graph, layers, levels, useful, editor.channel_axis)

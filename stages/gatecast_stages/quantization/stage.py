"""The `quantize` stage."""

from gatecast_stages.calibration.ranges import choose_ranges
from gatecast_stages.calibration.statistics import Statistics
from gatecast_stages.catalog import format_named, resolve
from gatecast_stages.graph import Editor, Recipe
from gatecast_stages.quantization import exclusions
from gatecast_stages.quantization.options import QuantizeOptions
from gatecast_stages.stage import Job, Product


def run(job: Job[QuantizeOptions]) -> Product:
    options = job.options
    editor: Editor = resolve(str(format_named(job.model.format).editor))(job.model.path)
    float_ops = exclusions.asked_for(editor.graph, options)
    ranges = {}
    if options.mode == "static":
        statistics = Statistics.load(job.sides["calibrate"])
        ranges = choose_ranges(statistics, options.ranges, options.percentile)
        float_ops |= exclusions.without_range(editor.graph, ranges)
    editor.quantize(Recipe(options, ranges, frozenset(float_ops)), job.destination)
    return Product(facts={"float_ops": len(float_ops)})

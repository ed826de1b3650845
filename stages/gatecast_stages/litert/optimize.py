"""The `optimize` stage: the exact simplifications that LiteRT's converters leave undone."""

from gatecast_stages.litert.rewrites import (
    Rule,
    apply,
    enlarging,
    fusions,
    pools,
    reshapes,
    short_rows,
)
from gatecast_stages.litert.rewrites.narrow_convolutions import FoldPixels
from gatecast_stages.litert.rewrites.prelu import fuse_prelu
from gatecast_stages.options import OptimizeOptions
from gatecast_stages.stage import Job, Product


def run(job: Job[OptimizeOptions]) -> Product:
    rules: list[Rule] = [
        fuse_prelu,
        fusions.FuseActivation(),
        fusions.fuse_reordering,
        fusions.as_depthwise,
        pools.pad_pool_with_zeros,
        pools.whole_pool_as_mean,
        pools.split_wide_pool,
        reshapes.merge_transposes,
        reshapes.as_reshape,
        reshapes.as_join,
        reshapes.as_slices,
        reshapes.skip_copies,
        enlarging.as_sub_pixels,
        enlarging.ProjectFirst(),
        FoldPixels(),
        short_rows.FlattenPad(),
        short_rows.join_by_transposing,
        short_rows.cut_by_transposing,
        short_rows.sum_by_transposing,
        short_rows.repeat_constant,
        short_rows.mirror_by_gathering,
        reshapes.skip_copies,
        reshapes.mask_open_ends,
    ]
    return apply(job, rules, unpack=False)

"""Writes LiteRT ops into litert-torch's MLIR."""

from collections.abc import Sequence
from typing import Any

import torch
from litert_torch.backend import export_utils
from litert_torch.backend.lowerings import utils
from litert_torch.backend.lowerings.utils import ir, stablehlo

FREE = export_utils.IR_DYNAMIC

Shape = Sequence[int]
_FUSING = ("add", "sub", "mul", "div")


class Emitter:
    """Writes one node's ops. Each has the shape and type of the node's result, unless told."""

    def __init__(self, node: Any) -> None:
        self.node = node
        result = node.meta["val"]
        result = result if isinstance(result, torch.Tensor) else result[0]
        self.shape = [size if isinstance(size, int) else FREE for size in result.shape]
        self.dtype = result.dtype

    def op(
        self, name: str, *inputs: Any, shape: Shape | None = None, dtype: Any = None, **options: Any
    ) -> Any:
        attributes = {key: _attribute(value) for key, value in options.items()}
        return stablehlo.custom_call(
            result=[_type(self.shape if shape is None else shape, dtype or self.dtype)],
            inputs=list(inputs),
            call_target_name=ir.StringAttr.get(f"tfl.{name}"),
            has_side_effect=ir.BoolAttr.get(False),
            backend_config=ir.StringAttr.get(str(ir.DictAttr.get(attributes))),
        )

    def binary(
        self, name: str, x: Any, y: Any, shape: Shape | None = None, dtype: Any = None
    ) -> Any:
        fused = {"fused_activation_function": "NONE"} if name in _FUSING else {}
        operands = self.cast(x, dtype), self.cast(y, dtype)
        return self.op(name, *operands, shape=shape, dtype=dtype, **fused)

    def cast(self, x: Any, dtype: Any = None) -> Any:
        """Converts a value's type. A number becomes a constant."""
        dtype = dtype or self.dtype
        if not isinstance(x, ir.Value):
            return utils.numpy_array_constant(torch.tensor(x, dtype=dtype).numpy())
        wanted = _type(x.type.shape, dtype)
        return x if x.type == wanted else stablehlo.convert(wanted, x)

    def ints(self, values: Sequence[Any]) -> Any:
        return utils.convert_shape_to_ir_value(list(values))

    def sizes(self, x: Any) -> list[Any]:
        shape = enumerate(x.type.shape)
        return [stablehlo.get_dimension_size(x, axis) if n == FREE else n for axis, n in shape]

    def reshape(self, x: Any, sizes: Sequence[Any], shape: Shape | None = None) -> Any:
        """Reshapes, by a constant shape where one can do, since XNNPACK takes no other."""
        shape = self.shape if shape is None else shape
        if list(shape).count(FREE) < 2:
            sizes = [-1 if size == FREE else size for size in shape]
        dtype = export_utils.ir_element_type_to_torch_dtype(x.type.element_type)
        return self.op("reshape", x, self.ints(sizes), shape=shape, dtype=dtype)


def _type(shape: Shape, dtype: Any) -> Any:
    return ir.RankedTensorType.get(list(shape), utils.torch_dtype_to_ir_element_type(dtype))


def _attribute(value: bool | int | float | str) -> Any:
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(32), value)
    if isinstance(value, float):
        return ir.FloatAttr.get(ir.F32Type.get(), value)
    return ir.StringAttr.get(value)

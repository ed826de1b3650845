"""Makes the outputs of a scikit-learn, XGBoost or LightGBM classifier plain tensors.

Their exporters end in ZipMap, which gives a dictionary for each row, and may give labels as text.
"""

import onnx
from onnx import TensorProto, helper

_TEXT, _PASSING = "classlabels_strings", ("Identity", "Cast", "Reshape")
_NUMBERS = {"TreeEnsembleClassifier": "classlabels_int64s"}
"""The other classifiers call the same setting `classlabels_ints`."""


def plain_outputs(graph: onnx.GraphProto) -> tuple[str, ...]:
    """Works in place, and gives a warning for each output that changes."""
    producers = {name: node for node in graph.node for name in node.output}
    warnings = []
    for output in graph.output:
        chain = [node] if (node := producers.get(output.name)) else []
        while chain and chain[-1].op_type in _PASSING and chain[-1].input[0] in producers:
            chain.append(producers[chain[-1].input[0]])
        if not chain or chain[-1].domain != "ai.onnx.ml":
            continue
        is_text = output.type.tensor_type.elem_type == TensorProto.STRING
        if chain[-1].op_type == "ZipMap":
            warnings.append(_as_rows(output, chain[-1]))
        elif is_text and (classes := _numbered(chain[-1], graph)):
            output.type.tensor_type.elem_type = TensorProto.INT64
            warnings.append(f'"{output.name}" was text. It is now an index into {_listed(classes)}')
        else:
            continue
        for node in chain:
            if node.op_type in ("ZipMap", "Cast"):
                node.op_type, node.domain = "Identity", ""
                node.ClearField("attribute")
    if warnings:
        graph.ClearField("value_info")
    return tuple(warnings)


def _as_rows(output: onnx.ValueInfoProto, zip_map: onnx.NodeProto) -> str:
    classes = _labels(zip_map, _TEXT) or _labels(zip_map, "classlabels_int64s")
    output.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, [None, len(classes)]))
    return (
        f'"{output.name}" was a list of dictionaries, from ZipMap. It is now a tensor with a '
        f"column for each class, in the order {_listed(classes)}"
    )


def _numbered(node: onnx.NodeProto, graph: onnx.GraphProto) -> list[str]:
    """Makes a classifier, or a look-up in a table of labels, give indices. Returns the labels."""
    if classes := _labels(node, _TEXT):
        setting = next(setting for setting in node.attribute if setting.name == _TEXT)
        name = _NUMBERS.get(node.op_type, "classlabels_ints")
        setting.CopyFrom(helper.make_attribute(name, list(range(len(classes)))))
    elif node.op_type == "ArrayFeatureExtractor":
        for table in (table for table in graph.initializer if table.name == node.input[0]):
            classes = [text.decode(errors="replace") for text in table.string_data]
            indices = range(len(classes))
            table.CopyFrom(helper.make_tensor(table.name, TensorProto.INT64, table.dims, indices))
    return classes


def _labels(node: onnx.NodeProto, setting: str) -> list[str]:
    found = next((one for one in node.attribute if one.name == setting), onnx.AttributeProto())
    return [*(text.decode(errors="replace") for text in found.strings), *map(str, found.ints)]


def _listed(classes: list[str]) -> str:
    return ", ".join(classes[:20]) + (" and so on" if classes[20:] else "")

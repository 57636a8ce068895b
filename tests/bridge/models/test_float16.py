"""The float16 rehearsal, against numpy's own float16."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

from bridge import DataWarning
from bridge.models.float16 import Float16Rehearsal
from bridge.models.runtimes import load_onnx
from bridge.models.signature import read_signature

X = np.random.default_rng(0).normal(size=(2, 600)).astype("f4")
WEIGHTS = np.random.default_rng(1).normal(size=600).astype("f4")
LOWEST = float(np.finfo("f4").min)
LAYER_NORM = [
    node("Mul", ["x", "w"], ["scaled"]),
    node("ReduceMean", ["scaled"], ["mean"], axes=[-1]),
    node("Sub", ["scaled", "mean"], ["deviation"]),
    node("Pow", ["deviation", "two"], ["squares"], name="square"),
    node("ReduceMean", ["squares"], ["variance"], axes=[-1]),
    node("Sqrt", ["variance"], ["spread"]),
    node("Div", ["deviation", "spread"], ["y"]),
]


def value(name, kind=TensorProto.FLOAT, shape=None):
    return helper.make_tensor_value_info(name, kind, shape)


def saved(folder, nodes, dtype="f4", functions=(), saving=None, **constants):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    constants = {"w": WEIGHTS.astype(dtype), "two": np.array(2, dtype)} | constants
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "test", [value("x", kind, X.shape)], [value("y", kind)], tensors)
    opsets = [helper.make_opsetid(*opset) for opset in (("", 13), ("own", 1), ("com.microsoft", 1))]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8, functions=functions)
    onnx.save(model, folder / "model.onnx", **saving or {})
    return read_signature(folder / "model.onnx")


@pytest.mark.parametrize("saving", [None, {"save_as_external_data": True, "size_threshold": 0}])
def test_inputs_weights_and_each_output_are_rounded(tmp_path, saving):
    nodes = [node("Mul", ["x", "w"], ["a"]), node("Reshape", ["a", "shape"], ["b"]), node("Add", ["b", "w"], ["c"])]
    model = saved(tmp_path, [*nodes, node("Mul", ["c", "x"], ["y"])], saving=saving, shape=np.array([2, -1]))
    x, w, rehearsal = X.astype("f2"), WEIGHTS.astype("f2"), Float16Rehearsal(model)
    np.testing.assert_array_equal(rehearsal.predict([X])[0], (x * w + w) * x)
    assert rehearsal.overflows == []


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_only_the_node_where_an_overflow_begins_is_named(tmp_path, dtype):
    model = saved(tmp_path, LAYER_NORM, dtype)
    rehearsal, large = Float16Rehearsal(model), (100 * X).astype(dtype)
    assert rehearsal.predict([X.astype(dtype)])[0].std() == pytest.approx(1, abs=0.01)
    assert rehearsal.overflows == []
    assert not rehearsal.predict([large])[0].any()
    (found,) = rehearsal.overflows
    scaled = 100 * X * WEIGHTS
    assert found.largest == pytest.approx(((scaled - scaled.mean(1, keepdims=True)) ** 2).max(), rel=0.01)
    assert str(found).startswith("square (Pow in a layer norm), which reaches")
    if dtype == "f4":
        assert load_onnx(model).predict([large])[0].std() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    "form",
    [{"value": numpy_helper.from_array(np.array(LOWEST, "f4"))}, {"value_float": LOWEST}, {"value_floats": [LOWEST]}],
)
def test_an_attention_mask_of_the_lowest_float32_is_no_overflow(tmp_path, form):
    lowest = node("Constant", [], ["lowest"], **form)
    nodes = [lowest, node("Mul", ["padding", "lowest"], ["mask"]), node("Add", ["x", "mask"], ["scores"])]
    model = saved(tmp_path, [*nodes, node("Softmax", ["scores"], ["y"])], padding=(WEIGHTS > 0).astype("f4"))
    rehearsal = Float16Rehearsal(model)
    np.testing.assert_allclose(rehearsal.predict([20 * X])[0], load_onnx(model).predict([20 * X])[0], atol=0.02)
    assert rehearsal.overflows == []


def test_an_infinity_that_only_reaches_tanh_is_no_overflow(tmp_path):
    nodes = [node("Pow", ["x", "three"], ["cube"]), node("Add", ["x", "cube"], ["a"]), node("Tanh", ["a"], ["b"])]
    for last, count in (("x", 0), ("a", 1)):
        rehearsal = Float16Rehearsal(saved(tmp_path, [*nodes, node("Mul", [last, "b"], ["y"])], three=np.float32(3)))
        assert (np.isinf(rehearsal.predict([100 * X])[0]).any(), len(rehearsal.overflows)) == (count, count)


def squaring(source, target):
    return node("Mul", [source, source], [target], name="inner")


def branch(step):
    return helper.make_graph([step], "branch", [], [value(step.output[0])])


BODY = helper.make_graph(
    [squaring("before", "after"), node("Identity", ["go"], ["again"])],
    "body",
    [value("step", TensorProto.INT64, ()), value("go", TensorProto.BOOL, ()), value("before", shape=X.shape)],
    [value("again", TensorProto.BOOL, ()), value("after")],
)
ROW = helper.make_graph([squaring("row", "squared")], "row", [value("row", shape=[600])], [value("squared")])
NESTED = {
    "If": node("If", ["yes"], ["y"], then_branch=branch(squaring("x", "a")), else_branch=branch(node("Neg", "x", "a"))),
    "Loop": node("Loop", ["once", "yes", "x"], ["y"], body=BODY),
    "Scan": node("Scan", ["x"], ["y"], body=ROW, num_scan_inputs=1, scan_output_axes=[0]),
    "function": node("Square", ["x"], ["y"], domain="own"),
}


@pytest.mark.parametrize("kind", NESTED)
def test_nodes_inside_other_nodes_are_rounded_and_named(tmp_path, kind):
    square = helper.make_function("own", "Square", ["a"], ["b"], [squaring("a", "b")], [helper.make_opsetid("", 13)])
    rehearsal = Float16Rehearsal(saved(tmp_path, [NESTED[kind]], functions=[square], yes=True, once=1))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(rehearsal.predict([100 * X])[0], (100 * X).astype("f2") ** 2)
    (found,) = rehearsal.overflows
    assert (found.node[:5], found.largest) == ("inner", pytest.approx(((100 * X) ** 2).max(), rel=0.01))


def test_nodes_that_cannot_be_rounded_get_a_warning(tmp_path):
    nodes = [node("Gelu", ["x"], ["a"], domain="com.microsoft"), node("Neg", ["a"], ["y"])]
    with pytest.warns(DataWarning, match="cannot round 1 node of unknown type, the first being a Gelu"):
        Float16Rehearsal(saved(tmp_path, nodes))

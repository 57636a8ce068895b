"""int8 files: close to float32 for every family, whatever the batch, and on a CPU without VNNI."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from squad_data import convert
from squad_data.checkpoints import onnx_int8
from tests.squad_data.checkpoints.support import (
    FAMILIES,
    STORED,
    carried,
    changed_checkpoint,
    expected,
    letters,
    packed_together,
    questions_in,
    run,
)


def int8(source, path, **options):
    source = STORED / "checkpoints" / source if isinstance(source, str) else source
    return convert(source, path, tokenizer=letters(), quantize="int8", **options).path


def error(path, inputs, logits):
    """The mean error of the real tokens' logits, as a share of their spread."""
    is_real = inputs["attention_mask"] > 0
    return np.abs(run(path, inputs) - logits)[:, is_real].mean() / logits[:, is_real].std()


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_keeps_its_logits(family, pack, tmp_path):
    rows = packed_together(*expected(family)) if pack else expected(family)
    assert 1e-4 < error(int8(family, tmp_path / "model.onnx", pack=pack), *rows) < 0.03


def test_a_row_has_the_same_logits_in_any_batch_and_with_any_padding(tmp_path):
    free, (inputs, _) = int8("bert", tmp_path / "free.onnx"), expected("bert")
    together = np.array(run(free, inputs))
    for row, length in enumerate(inputs["attention_mask"].sum(1)):
        alone = run(free, {name: values[row : row + 1, :length] for name, values in inputs.items()})
        np.testing.assert_allclose(alone, together[:, row : row + 1, :length], atol=1e-5)
    fixed = int8("bert", tmp_path / "fixed.onnx", batch_size=len(together[0]), max_length=32)
    padded = {name: np.pad(values, ((0, 0), (0, 32 - values.shape[1]))) for name, values in inputs.items()}
    np.testing.assert_allclose(np.array(run(fixed, padded))[..., : together.shape[2]], together, atol=1e-5)


def with_a_large_channel(tensors):
    """Change no logit, but make one channel of each attention's values a thousand times the others."""
    for name, values in tensors.items():
        if ".self.value." in name:
            values[0] *= 1000
        elif name.endswith("attention.output.dense.weight"):
            values[:, 0] /= 1000
    return tensors


def test_a_large_channel_does_not_round_the_others_away(tmp_path):
    folder = changed_checkpoint(tmp_path / "model", tensors=with_a_large_channel)
    assert error(int8(folder, tmp_path / "model.onnx"), *expected("bert")) < 0.03


def test_layers_that_are_pruned_to_zero_give_numbers(tmp_path):
    def pruned(tensors):
        return {
            name: values * ("intermediate" not in name and ".value." not in name) for name, values in tensors.items()
        }

    folder, (inputs, _) = changed_checkpoint(tmp_path / "model", tensors=pruned), expected("bert")
    exact = convert(folder, tmp_path / "exact.onnx", tokenizer=letters()).path
    assert error(int8(folder, tmp_path / "model.onnx"), inputs, np.array(run(exact, inputs))) < 0.03


def test_channels_that_the_sample_leaves_at_zero_still_count(tmp_path, monkeypatch):
    def sparse(tensors):
        return {name: values - name.endswith("intermediate.dense.bias") for name, values in tensors.items()}

    monkeypatch.setattr(onnx_int8, "_SAMPLE", ("", ""))
    folder, (inputs, _) = changed_checkpoint(tmp_path / "in", tensors=sparse, hidden_act="relu"), expected("bert")
    exact = convert(folder, tmp_path / "exact.onnx", tokenizer=letters()).path
    assert error(int8(folder, tmp_path / "model.onnx"), inputs, np.array(run(exact, inputs))) < 0.03


@pytest.mark.slow
def test_a_real_model_keeps_its_logits_on_full_windows_of_another_field(shared, tmp_path):
    exact, ours = (
        convert("deepset/roberta-base-squad2", tmp_path / f"{quantize}.onnx", quantize=quantize).path
        for quantize in (None, "int8")
    )
    tokenizer, asked = carried(exact).tokenizer.backend(), list(questions_in(shared / "data/covidqa.json").values())
    ids = [tokenizer.encode(one["question"], one["context"]).ids for one in asked[:: len(asked) // 4]]
    inputs = {"input_ids": np.array([[*row[:383], row[-1]] for row in ids], np.int32)}
    inputs["attention_mask"] = np.ones_like(inputs["input_ids"])
    assert error(ours, inputs, np.array(run(exact, inputs))) < 0.05


def kernels_of(model):
    return [tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.INT8]


def test_no_two_neighbouring_products_overflow_16_bits(tmp_path):
    kernels = map(onnx.numpy_helper.to_array, kernels_of(onnx.load(int8("bert", tmp_path / "model.onnx"))))
    sums = np.concatenate([(kernel[::2].astype(int) + kernel[1::2]).ravel() for kernel in kernels])
    assert 127 * 255 <= np.abs(sums).max() * 255 < 2**15


RUN_EACH = """
import sys, numpy, onnxruntime
inputs = dict(numpy.load(sys.argv[1]))
for path in sys.argv[2:]:
    numpy.save(path, onnxruntime.InferenceSession(path).run(None, inputs))
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("valgrind") or platform.machine() != "x86_64", reason="this needs valgrind on x86")
def test_a_cpu_without_vnni_gives_the_same_logits(tmp_path):
    """valgrind's CPU has AVX2 and no VNNI. A copy with larger weights shows that its sums do saturate."""
    ours, larger, (inputs, _) = int8("bert", tmp_path / "ours.onnx"), tmp_path / "larger.onnx", expected("bert")
    model = onnx.load(ours)
    for tensor in kernels_of(model):
        doubled = np.clip(2 * onnx.numpy_helper.to_array(tensor).astype(int), -127, 127).astype(np.int8)
        tensor.CopyFrom(onnx.numpy_helper.from_array(doubled, tensor.name))
    onnx.save(model, larger)
    np.savez(tmp_path / "inputs.npz", **inputs)
    program = [sys.executable, "-c", RUN_EACH, tmp_path / "inputs.npz", ours, larger]
    subprocess.run(["valgrind", "--tool=none", "--quiet", *program], check=True)
    assert error(ours, inputs, np.load(f"{ours}.npy")) < 1e-3
    if "vnni" in Path("/proc/cpuinfo").read_text():
        assert error(larger, inputs, np.load(f"{larger}.npy")) > 0.05

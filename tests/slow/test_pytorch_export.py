"""examples/pytorch_to_onnx.py, on families that `convert` does not read. `make test-pytorch` runs this."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import CHECKOUT
from tests.squad_data.checkpoints.support import run, shapes, stored_rows

pytestmark = pytest.mark.slow

SIZES = {"num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 16, "intermediate_size": 8}
FAMILIES = {
    "mobilebert": SIZES | {"embedding_size": 8, "intra_bottleneck_size": 8},
    "modernbert": SIZES,
    "xlnet": {"n_layer": 2, "n_head": 2, "d_model": 16, "d_head": 8, "d_inner": 8},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_graph_takes_the_models_own_inputs_and_gives_its_logits(family, tmp_path):
    if not (python := os.environ.get("TORCH_PYTHON")):
        pytest.skip("TORCH_PYTHON does not name a Python that has PyTorch, transformers and onnx")
    maker, path = Path(__file__).with_name("pytorch_tiny.py"), tmp_path / "model.onnx"
    subprocess.run([python, maker, family, json.dumps(FAMILIES[family]), tmp_path], check=True)
    subprocess.run([python, CHECKOUT / "examples/pytorch_to_onnx.py", tmp_path, path], check=True)
    inputs, logits = stored_rows(tmp_path / "expected.npz")
    assert list(shapes(path)) == list(inputs)
    is_real = inputs["attention_mask"] > 0
    np.testing.assert_allclose(np.stack(run(path, inputs))[:, is_real], logits[:, is_real], rtol=1e-3, atol=1e-3)

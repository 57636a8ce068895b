"""Load a model to run on this machine: an ONNX file in ONNX Runtime, or a Keras model."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import BridgeError, DataError, SettingsError, argument, first_line, require
from ..ragged import Array
from ..workers.shards import cores
from .input_names import meaning
from .signature import Signature, Tensor

_PROVIDER_SUFFIX = "ExecutionProvider"
_ONLY_FATAL_LOGS = 4
_sessions: weakref.WeakSet[Any] = weakref.WeakSet()


def _keep_inherited_sessions() -> None:
    """A forked child has a session without its threads. It runs, but freeing it would wait for them for ever."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited_sessions)


@dataclass(frozen=True)
class Runtime:
    """A loaded model. `predict` takes its inputs by position, and gives its outputs in order."""

    name: str
    predict: Callable[[Sequence[Array]], Sequence[Any]]


def onnx_runtime() -> Any:
    """Import ONNX Runtime, which reports its use over the network unless it is told not to."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return require("onnxruntime", "onnx")


def load_onnx(model: Signature, provider: str | None = None, threads: int | None = None) -> Runtime:
    """Load the file with its weights. `provider` is as ONNX Runtime names it, or just `cpu`, `cuda` or the like."""
    if model.weights_fault:
        raise DataError(model.weights_fault)
    session, names = onnx_session(model, provider, threads=threads), [tensor.name for tensor in model.inputs]
    return Runtime(session.get_providers()[0], lambda arrays: session.run(None, dict(zip(names, arrays, strict=True))))


def onnx_session(
    model: Signature, provider: str | None, rewritten: Path | None = None, threads: int | None = None
) -> Any:
    """Start an `InferenceSession` on the model's file, or on a rewritten copy, which is run without optimizing."""
    library = onnx_runtime()
    available = {name.removesuffix(_PROVIDER_SUFFIX).lower(): name for name in library.get_available_providers()}
    chosen = available.get((provider or "cpu").removesuffix(_PROVIDER_SUFFIX).lower())
    if chosen is None:
        raise SettingsError(
            f"this ONNX Runtime cannot serve {argument('provider', provider)}; it has {', '.join(available)}"
        )
    options = library.SessionOptions()
    options.log_severity_level = _ONLY_FATAL_LOGS
    # By default, ONNX Runtime takes all of the machine's cores, whatever this process is allowed.
    options.intra_op_num_threads = threads or cores()
    # Threads that spin while they wait take the cores from those that work, whenever the machine is shared.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if rewritten:
        options.graph_optimization_level = library.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = library.InferenceSession(str(rewritten or model.path), options, [chosen], enable_fallback=False)
    except Exception as error:  # its errors share no base class
        raise DataError(f"ONNX Runtime cannot load {model.path}: {first_line(error)}") from None
    if chosen not in session.get_providers():
        raise SettingsError(f"ONNX Runtime could not start {chosen}; check that provider's drivers")
    _sessions.add(session)
    return session


def load_keras_file(path: Path) -> Any:
    if not path.is_file():
        raise DataError(f"the model {path} does not exist")
    keras = require("keras", "keras")
    try:
        return keras.saving.load_model(path, compile=False)
    except BridgeError:
        raise
    except Exception as error:  # a file can fail in any of its layers' code
        raise DataError(f"Keras cannot load {path}: {first_line(error)}") from None


def keras_runtime(model: Any, path: Path, folders: Sequence[Mapping[str, Any]]) -> tuple[Signature, Runtime]:
    """Describe a Keras model as an ONNX file would, for these folders of an export.

    Keras casts its inputs, so they take the folders' dtypes. A dict of inputs has no order, so it takes theirs.
    """
    tree = require("keras", "keras").tree
    try:
        structure, results = model.input, model.output
    except (AttributeError, ValueError):
        raise SettingsError(f"{path} is neither a file nor a Keras model that declares its inputs") from None
    tensors = tree.flatten(structure)
    names = sorted(structure) if isinstance(structure, Mapping) else [tensor.name for tensor in tensors]
    order = list(range(len(names)))
    if isinstance(structure, Mapping):
        places = {meaning(folder["column"]): place for place, folder in enumerate(folders)}
        order = sorted(map(names.index, structure), key=lambda at: places.get(meaning(names[at]), len(places)))
    dtypes = dict(zip(order, (folder["dtype"] for folder in folders), strict=False))
    inputs = [Tensor(names[at], dtypes.get(at, ""), tuple(tensors[at].shape)) for at in order]
    output_names = sorted(results) if isinstance(results, Mapping) else getattr(model, "output_names", None) or []
    outputs = [
        Tensor(output_names[at] if at < len(output_names) else f"output_{at}", str(tensor.dtype), tuple(tensor.shape))
        for at, tensor in enumerate(tree.flatten(results))
    ]

    def predict(arrays: Sequence[Array]) -> list[Any]:
        fed = tree.pack_sequence_as(structure, [arrays[place] for place in np.argsort(order)])
        return list(tree.flatten(model.predict_on_batch(fed)))

    return Signature(path, tuple(inputs), tuple(outputs)), Runtime("Keras", predict)

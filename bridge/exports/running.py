"""Run a model over an export's files on this machine, and write its results as a device's runner would."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import progress
from ..arguments import as_path, check_choice
from ..errors import BridgeError, DataError, SettingsError, argument, counted, first_line, warn
from ..models.float16 import FLOAT16_MAX, Float16Rehearsal, Overflow
from ..models.runtimes import Runtime, keras_runtime, load_keras_file, load_onnx
from ..models.signature import Signature, read_signature
from ..ragged import Array
from ..storage.atomic import staged
from ..storage.manifest import trusting_manifest
from ..storage.npy import raw_bytes
from .plan import misfit
from .reader import Entry, Export, ExportFolder
from .results import export_advice

_Runner = Runtime | Float16Rehearsal


@dataclass(frozen=True)
class Run:
    """What `run_export` did.

    Attributes:
        rows: The real rows.
        batches: The batches, each of which has a file for every output.
        seconds: The time in the model, without loading it or reading and writing files.
        runtime: ONNX Runtime's provider, or "Keras".
        outputs: Each output's name, dtype and shape. An axis that differs between buckets is None.
        overflows: In a float16 rehearsal, the nodes where an overflow began, in the graph's order.
    """

    rows: int
    batches: int
    seconds: float
    runtime: str
    outputs: list[Entry]
    overflows: Sequence[Overflow] = ()

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.seconds


def run_export(
    export: Export | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    model: Any,
    provider: str | None = None,
    precision: str | None = None,
    overwrite: bool = False,
) -> Run:
    """Feed an export's files to a model by position, and write the results, whole or not at all.

        bridge.run_export("inputs", "reference", model="model.onnx")

    Args:
        export: Any export folder. Its order, dtypes and shapes are checked against the model first.
        out: The folder for the results. Output k of `STEM.bin` is `STEM_k.bin`.
        model: An ONNX file, a .keras file whose classes are already imported, or a Keras model.
        provider: ONNX Runtime's execution provider, such as "cuda". The default is the CPU.
        precision: "float16" rehearses a device's arithmetic on an ONNX model, and warns of nodes that overflow.
        overwrite: Whether to replace an earlier run's results.
    """
    if precision is not None:
        check_choice(argument("precision"), precision, ["float16"])
    whole = export if isinstance(export, Export) else Export.open(export)
    if as_path(out).resolve().is_relative_to(whole.path.resolve()):
        raise SettingsError(f"{out} is inside the export, which would then not verify; name a folder beside it")
    with staged(out, "results", overwrite=overwrite) as stage:
        signature, runtime = _loaded(model, provider, precision, whole)
        seconds, outputs = 0.0, list[Entry]()
        with progress.task("Running", whole.rows, "rows") as advance:
            for bucket, batch, rows in whole.each_batch():
                arrays = [bucket.input(entry, batch) for entry in bucket.model_inputs]
                started = time.perf_counter()
                results = _predicted(signature, runtime, arrays, bucket.stem(batch))
                seconds += time.perf_counter() - started
                for number, result in enumerate(results):
                    stage.write(f"{bucket.stem(batch)}_{number}.bin", [raw_bytes(result)])
                outputs = _described(signature, results, outputs)
                advance(len(rows))
        made_from: dict[str, Any] = {"inputs_fingerprint": whole.inputs_fingerprint, "rows": whole.rows}
        made_from["export_fingerprints"] = whole.fingerprints()
        stage.publish({**made_from, "model": {"file": signature.path.name, "outputs": outputs}})
    if overflows := runtime.overflows if isinstance(runtime, Float16Rehearsal) else []:
        warn(
            f"float16 ends at {FLOAT16_MAX:,.0f}, and overflows in {counted(len(overflows), 'node')} of "
            f"{signature.path}, the first being {overflows[0]}; a device may then give wrong answers with no error"
        )
    return Run(whole.rows, whole.batches, seconds, runtime.name, outputs, overflows)


def _loaded(model: Any, provider: str | None, precision: str | None, export: Export) -> tuple[Signature, _Runner]:
    path = as_path(model) if isinstance(model, str | os.PathLike) else None
    if path and path.suffix != ".keras":
        signature = read_signature(path)
        _check(signature, export.buckets, export_advice(export.buckets[0], argument("model", str(path))))
        return signature, (Float16Rehearsal if precision else load_onnx)(signature, provider)
    if precision:
        raise SettingsError(f"{argument('precision')} is for ONNX models, which devices take; convert this one first")
    if provider:
        raise SettingsError(f"{argument('provider')} is for ONNX models; Keras chooses its own device")
    name = path or Path(getattr(model, "name", type(model).__name__))
    signature, runtime = keras_runtime(load_keras_file(path) if path else model, name, export.buckets[0].model_inputs)
    _check(signature, export.buckets, "export again with the model's own tokenizer and inputs")
    return signature, runtime


def _check(signature: Signature, buckets: Sequence[ExportFolder], advice: str) -> None:
    for bucket in buckets:
        with trusting_manifest(bucket.path):
            names = bucket.manifest.get("model", {}).get("inputs", ())
            named = {name: entry["column"] for name, entry in zip(names, bucket.model_inputs, strict=False)}
            if fault := misfit(signature, bucket.model_inputs, named):
                raise DataError(f"{fault}; {advice}")


def _predicted(signature: Signature, runtime: _Runner, arrays: Sequence[Array], stem: str) -> Sequence[Array]:
    try:
        results = runtime.predict(arrays)
    except (BridgeError, MemoryError):
        raise
    except Exception as error:  # neither library's errors share a base class
        raise DataError(f"{signature.path} failed on {stem}: {first_line(error)}") from None
    for tensor, result in zip(signature.outputs, results, strict=True):
        if not isinstance(result, np.ndarray | np.generic) or result.dtype.kind in "OSU":
            raise DataError(f"the output {tensor.name} of {signature.path} is not an array of numbers")
    return results


def _described(signature: Signature, results: Sequence[Array], earlier: Sequence[Entry]) -> list[Entry]:
    """Describe one batch's outputs, leaving open each axis in which earlier batches differed."""
    shapes: list[Any] = [result.shape for result in results]
    for number, entry in enumerate(earlier):
        shapes[number] = [a if a == b else None for a, b in zip(shapes[number], entry["shape"], strict=False)]
    return [
        {"name": tensor.name, "dtype": result.dtype.name, "shape": list(shape)}
        for tensor, result, shape in zip(signature.outputs, results, shapes, strict=True)
    ]

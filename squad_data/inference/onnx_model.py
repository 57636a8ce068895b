"""Load an ONNX file, ours or anyone's, as a `LoadedModel`: fit our columns to its inputs, and find its span logits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from bridge.arguments import check_whole
from bridge.errors import DataError, SettingsError, argument, first_line
from bridge.models.input_names import meaning
from bridge.models.runtimes import load_onnx
from bridge.models.signature import Signature
from bridge.ragged import Array
from bridge.stream import Arrays
from bridge.workers.shards import cores

from ..batching.rows import INPUTS, PACKED_INPUTS
from ..checkpoints.onnx_checks import holds_logits, named_outputs, preprocessing_for_graph, takes_packed_rows
from ..evaluation.model_outputs import split_sides
from ..features.pair_template import check_order
from ..features.preprocessing import METADATA_KEY, Choices
from ..loaded_model import LoadedModel

# One window is too little work for more threads. Further cores run other windows.
_MOST_THREADS_A_RUN = 8


def load_model(
    signature: Signature, name: str, choices: Choices, provider: str | None, workers: int | None = None
) -> LoadedModel:
    """Load the model for `workers` cores. Messages call it `name`, since the file may be one in the cache."""
    workers = cores() if workers is None else check_whole("workers", workers, 1)
    threads = min(workers, _MOST_THREADS_A_RUN)
    named = replace(signature, path=Path(name))
    columns, outputs = _input_columns(named), _logit_outputs(named)
    if METADATA_KEY not in signature.metadata and choices.tokenizer is None:
        raise SettingsError(f"{name} does not carry its tokenizer; name it with {argument('tokenizer')}")
    takes_packed_rows(named, columns, asked_to_pack=False)
    preprocessing = preprocessing_for_graph(named, columns, choices)
    check_order(preprocessing.tokenizer, preprocessing.settings.order)
    runtime = load_onnx(signature, provider, threads)

    def forward(rows: Arrays) -> Sequence[Array]:
        fed = [rows[columns[tensor.name]].astype(tensor.dtype, copy=False) for tensor in signature.inputs]
        try:
            results = runtime.predict(fed)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise DataError(f"{name} failed on rows of shape {fed[0].shape}: {first_line(error)}") from None
        sides = [results[at] for at in outputs]
        if any(side.size != fed[0].size * 2 // len(sides) for side in sides):
            raise _no_logits(named)
        if len(sides) == 1:
            return list(split_sides(sides[0], transposed=sides[0].shape[-1] != 2))
        return [side.reshape(fed[0].shape) for side in sides]

    # One window keeps the session's threads busy, and a second run fills its serial steps. Each core beyond those
    # threads gets a run too. Alone in its batch, a window needs no padding, and its logits depend on no other.
    on_cpu, fixed_batch = runtime.name.startswith("CPU"), signature.fixed_size(0)
    return LoadedModel(
        forward,
        list(columns.values()),
        preprocessing,
        batch_size=fixed_batch or (1 if on_cpu else LoadedModel.batch_size),
        fixed_batch=bool(fixed_batch),
        fixed_length=bool(signature.fixed_size(1)),
        runs_at_once=workers - threads + 2 if on_cpu and workers > 1 else 1,
    )


def _input_columns(model: Signature) -> dict[str, str]:
    columns = {tensor.name: meaning(tensor.name) for tensor in model.inputs}
    if "input_ids" not in columns.values() or not set(columns.values()) <= {*INPUTS, *PACKED_INPUTS}:
        raise DataError(
            f"{model.path} takes {', '.join(columns)}, and a question-answering model takes {', '.join(INPUTS)} or the "
            "like; for inputs with other names, use `squad-data export` and `run`"
        )
    return columns


def _logit_outputs(model: Signature) -> tuple[int, ...]:
    """Give the start and the end output, by their names or else in order, or the one output that holds both."""
    outputs = list(map(asdict, model.outputs))
    found = named_outputs(outputs) or tuple(at for at, output in enumerate(outputs) if holds_logits(output))
    if len(found) not in (1, 2):
        raise _no_logits(model)
    return found


def _no_logits(model: Signature) -> DataError:
    names = ", ".join(tensor.name for tensor in model.outputs)
    return DataError(
        f"the outputs of {model.path} ({names}) are not a start and an end logit for each token; "
        "export it with its question-answering head"
    )

"""`convert`: any model that we can read, to an ONNX file or a transformers folder. Only a Keras model loads Keras."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from bridge.arguments import as_path, check_choice
from bridge.errors import DataError, SettingsError, argument
from bridge.models.runtimes import load_keras_file, onnx_runtime
from bridge.storage.atomic import check_file_targets, check_target

from .checkpoints.checkpoint import Checkpoint, warn_untrained
from .checkpoints.folders import KIND, CheckpointFiles, model_files, read_checkpoint, save_checkpoint
from .checkpoints.onnx_file import write_onnx
from .features.preprocessing import Choices
from .settings import FeatureSettings, LineBreaks, Order


@dataclass(frozen=True)
class Conversion:
    """What `convert` wrote. A `batch_size` or `max_length` of None is a free axis."""

    path: Path
    format: str
    packed: bool
    batch_size: int | None
    max_length: int | None
    quantize: str | None
    tokenizer: str
    settings: FeatureSettings
    head_trained: bool
    checked_against: str | None = None
    """What an ONNX graph's logits were compared with: Keras for a Keras model, and otherwise the unfused graph."""
    largest_difference: float | None = None
    """The largest difference that this comparison found, in float32."""


def convert(
    model: Any,
    out: str | os.PathLike[str],
    *,
    format: Literal["onnx", "transformers"] = "onnx",
    quantize: Literal["int8"] | None = None,
    pack: bool | None = None,
    batch_size: int | None = None,
    max_length: int | None = None,
    tokenizer: Any = None,
    stride: int | None = None,
    max_question_length: int | None = None,
    order: Order | None = None,
    line_breaks: LineBreaks | None = None,
    overwrite: bool = False,
) -> Conversion:
    """Write a model as an ONNX file or a transformers folder, with its tokenizer and window settings.

        squad_data.convert("deepset/roberta-base-squad2", "model.onnx", quantize="int8")

    Args:
        model: A Hugging Face name or folder. With Keras installed, also a .keras file, a preset or a `SpanModel`.
        out: The file or folder to write. It appears whole or not at all.
        format: "onnx" or "transformers".
        quantize: "int8" makes an ONNX file smaller and faster on a CPU. Such a file is not meant for `atc`.
        pack: Whether an ONNX file takes packed rows. By default it does only if a Keras model does.
        batch_size: Fixes an ONNX file's batch axis, which is otherwise free.
        max_length: The tokens in a window. It also fixes an ONNX file's length axis, which is otherwise free.
        tokenizer: The model's tokenizer, where it does not carry one.
        stride: The tokens that neighbouring windows share. This and the next three default to the model's own.
        max_question_length: Longer questions are cut.
        order: Whether the model was trained with the question or the context first.
        line_breaks: "space" gives the model a single line break as a space, and "keep" gives it the text as it is.
        overwrite: Whether to replace an existing file, or a folder that `convert` or `save_pretrained` wrote.
    """
    path, name = as_path(out), os.fspath(model) if isinstance(model, str | os.PathLike) else "the model"
    check_choice("format", format, ("onnx", "transformers"))
    choices = Choices(None, max_length, stride, max_question_length, order, line_breaks)
    if format == "transformers":
        for setting, value in {"quantize": quantize, "pack": pack, "batch_size": batch_size}.items():
            if value:
                raise SettingsError(f"{argument(setting)} is for ONNX files, and a transformers folder cannot have it")
        if as_path(name).resolve() == path.resolve():
            raise SettingsError(f"{out} is also the model that is being converted; name a new folder")
        check_target(path, KIND, overwrite=overwrite)
    elif path.is_dir():
        raise SettingsError(
            f"{path} is a folder; name a file, such as {path / 'model.onnx'}, "
            f"or pass {argument('format', 'transformers')}"
        )
    else:
        onnx_runtime()
        check_file_targets([path], model_files(model, tokenizer), overwrite=overwrite)

    checkpoint, keras_model = _load(model, tokenizer)
    if checkpoint.preprocessing is None:
        raise SettingsError(f"{name} does not carry its tokenizer; name it with {argument('tokenizer')}")
    carried = checkpoint.preprocessing_with(choices, name)
    checkpoint = replace(checkpoint, preprocessing=carried)
    packed = format == "onnx" and bool(getattr(keras_model, "packed", False) if pack is None else pack)
    done = Conversion(
        path,
        format,
        packed,
        batch_size,
        max_length,
        quantize,
        carried.tokenizer.name,
        carried.settings,
        checkpoint.head_trained,
    )
    if not checkpoint.head_trained:
        warn_untrained(name)
    if format == "transformers":
        save_checkpoint(checkpoint, path, overwrite=overwrite)
        return done
    reference = None if keras_model is None else _keras().keras_reference(keras_model, packed)
    shape: dict[str, Any] = {"packed": packed, "batch_size": batch_size, "max_length": max_length}
    difference = write_onnx(checkpoint, path, quantize=quantize, reference=reference, **shape)
    return replace(done, checked_against="Keras" if reference else "the unfused graph", largest_difference=difference)


def _load(source: Any, tokenizer: Any) -> tuple[Checkpoint, Any]:
    """Give the checkpoint, and the `SpanModel` that it came from, if any."""
    if not isinstance(source, str | os.PathLike):
        model, subject = source, "this is"
    elif os.fspath(source).endswith(".keras"):
        _keras()  # Keras can load a SpanModel only once its class is imported.
        model, subject = load_keras_file(as_path(source)), f"{source} holds"
    elif (files := source if isinstance(source, CheckpointFiles) else CheckpointFiles(source)).is_keras_preset:
        model, subject = _keras().SpanModel.from_checkpoint(files.name), f"{files.name} holds"
    else:
        return read_checkpoint(files, tokenizer), None
    if not isinstance(model, _keras().SpanModel):
        raise DataError(f"{subject} a {type(model).__name__} model, and only a SpanModel can be converted")
    return _keras().checkpoint_of(model, tokenizer), model


def _keras() -> Any:
    from .keras import model

    return model

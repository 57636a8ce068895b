"""`inspect`: one row of an export, with its answer marked, or of a packed folder, with what counts in the loss."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from bridge.errors import DataError, counted, first_line

from . import options
from .console import say, say_json, say_table

_SHOWN_VALUES = 24

Decode = Callable[[list[int]], str]


@click.command("inspect")
@click.argument("folder", metavar="DIR", type=options.PATH)
@click.option("--row", type=click.IntRange(min=0), default=0, help="Counted from 0.")
@options.json_flag
def command(folder: Path, row: int, as_json: bool) -> None:
    """Show one row of an export or a packed folder."""
    from bridge.exports.reader import EXPORT_KINDS
    from bridge.storage.manifest import read_manifest

    manifest = read_manifest(folder)
    if manifest["kind"] == "pack":
        _show_packed_row(folder, manifest, row, as_json)
    elif manifest["kind"] in EXPORT_KINDS:
        _show_exported_row(folder, manifest, row, as_json)
    else:
        raise DataError(f"{folder} is of kind {manifest['kind']!r}, and inspect shows exports and packed folders")


def _show_exported_row(folder: Path, manifest: dict[str, Any], row: int, as_json: bool) -> None:
    import numpy as np

    from bridge.exports.reader import Export

    from ..batching.row_text import row_text
    from ..device.folder import SquadExport, is_squad_export

    export = Export.of(folder, manifest)
    bucket, place = export.locate(row)
    arrays = {
        name: np.char.decode(array.astype(bytes), "utf-8", "replace") if array.dtype.kind == "O" else array
        for name, array in bucket.row(place).items()
    }
    questions = SquadExport.of(export) if is_squad_export(manifest) else None
    windows = row_text(questions.rows, row, questions.length(bucket)) if questions else []
    if as_json:
        columns = {name: array.tolist() for name, array in arrays.items()}
        say_json({"row": row, "rows": export.rows, "windows": list(map(asdict, windows)), "columns": columns})
        return
    say(f"Row {row:,} of {export.rows:,}, in {bucket.stem(place // bucket.batch_size)}")
    for window in windows:
        say_table(window.fields())
        say()
    say_table(
        (name, " ".join(map(str, array.ravel()[:_SHOWN_VALUES])) + (" …" if array.size > _SHOWN_VALUES else ""))
        for name, array in arrays.items()
    )


def _show_packed_row(folder: Path, manifest: dict[str, Any], row: int, as_json: bool) -> None:
    from bridge.packing.reader import contents_of, read_row
    from bridge.storage.manifest import trusting_manifest

    values, settings = read_row(folder, manifest, row), contents_of(folder, manifest).settings
    with trusting_manifest(folder):
        samples = _samples(values, settings.shifted, _decoder(folder, manifest)) if settings else []
    if as_json:
        plain_values = json.loads(json.dumps(values, default=str))
        say_json({"row": row, "rows": manifest["rows"], "columns": plain_values, "samples": samples})
        return
    say(f"Row {row:,} of {manifest['rows']:,} in {folder}")
    if not settings:
        say_table((name, str(value)) for name, value in values.items())
    for number, sample in enumerate(samples, 1):
        say()
        labels = counted(sample["labels"], "label")
        say(f"Sample {number}: tokens {sample['start']:,} to {sample['end'] - 1:,}, with {labels}")
        say_table(
            ("loss" if part["in_loss"] else "no loss", part.get("text", " ".join(map(str, part["ids"]))))
            for part in sample["parts"]
        )
    if samples and (padding := len(values["input_ids"]) - samples[-1]["end"]):
        say()
        say(f"Padding: {counted(padding, 'token')}")


def _samples(values: dict[str, Any], shifted: bool, decode: Decode | None) -> list[dict[str, Any]]:
    """Cut a packed row into its samples, and each sample into runs of tokens that are in the loss or not."""
    ids, labels = values["input_ids"], values["labels"]
    ends = values.get("actual_seq_len", [len(ids)])
    samples = []
    for start, end in zip([0, *ends], ends, strict=False):
        # A token counts in the loss where it is a label: shifted, that label stands one place before it.
        own = [-1, *labels[start : end - 1]] if shifted else labels[start:end]
        parts = []
        for in_loss, run in groupby(zip(ids[start:end], own, strict=False), key=lambda pair: pair[1] >= 0):
            tokens = [token for token, _ in run]
            parts.append({"in_loss": in_loss, "ids": tokens, **({"text": decode(tokens)} if decode else {})})
        count = sum(label >= 0 for label in labels[start:end])
        samples.append({"start": start, "end": end, "labels": count, "parts": parts})
    return samples


def _decoder(folder: Path, manifest: dict[str, Any]) -> Decode | None:
    """Give a function from ids to text, if the folder has its tokenizer."""
    from tokenizers import Tokenizer

    from bridge.packing.reader import TOKENIZER_FILE
    from bridge.storage.manifest import require_intact

    if TOKENIZER_FILE not in manifest["files"]:
        return None
    require_intact(folder, manifest, [TOKENIZER_FILE])
    try:
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
    except Exception as error:  # tokenizers raises nothing narrower
        raise DataError(f"{folder / TOKENIZER_FILE} is not a tokenizer: {first_line(error)}") from None
    return lambda ids: str(tokenizer.decode([max(token, 0) for token in ids], skip_special_tokens=False))

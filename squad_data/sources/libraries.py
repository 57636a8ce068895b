"""Sources that are not plain files: lists and dicts, DataFrames, Hugging Face data sets, tfds and tf.data."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bridge.adapters.pipelines import tf_is_endless
from bridge.errors import DataError, SettingsError, first_line, require, warn
from bridge.reading.records import Record, numbered
from bridge.reading.splits import choose_split, hub_name

from .fields import Fields
from .origins import Origin

_HUGGING_FACE_KINDS = ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")
_LABEL_FIELDS = ("answers", "answer_text", "answer_start", "is_impossible")
# Contexts can be long, and each row holds its own copy.
_BATCH_ROWS = 128


def is_data_set(value: Any) -> bool:
    """Whether it is a table or a data set of some library, and so not a single record."""
    return _is_hugging_face(value) or _is_tf_data(value) or _is_a(value, "pandas", "DataFrame")


def object_origin(source: Any, split: str | None) -> Origin:
    if _is_hugging_face(source):
        return _dataset_origin(source, split)
    if _is_tf_data(source):
        return _tf_data_origin(source)
    if isinstance(source, Mapping) and source and all(map(_is_tf_data, source.values())):
        return _tf_data_origin(source[choose_split("the dict of tf.data sets", split, source)])
    if _is_a(source, "pandas", "DataFrame"):
        return Origin.held("the DataFrame", lambda _fields: _frame_records(source))
    if isinstance(source, Mapping):
        return Origin.held("the dict", lambda fields: _dict_records(source, fields))
    if isinstance(source, Iterable) and not isinstance(source, bytes):
        origin = Origin.held if isinstance(source, list | tuple) else Origin.in_memory
        return origin("the list", lambda _fields: numbered(source))
    raise SettingsError(f"a source is a path, a data set, a DataFrame or a list of dicts, not {type(source).__name__}")


def _frame_records(frame: Any) -> Iterator[Record]:
    # A named index is a column that was set aside, most often the id.
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    if frame.columns.has_duplicates:
        raise DataError(f"the DataFrame has two columns named {frame.columns[frame.columns.duplicated()][0]!r}")
    return numbered(dict(zip(frame.columns, row, strict=True)) for row in frame.itertuples(index=False, name=None))


def _dict_records(source: Mapping[str, Any], fields: Fields) -> Iterator[Record]:
    """A document or a record, or columns as a slice of a Hugging Face data set gives them."""
    if not isinstance(fields.of(source).get("context"), list):
        return iter([("", "", source)])
    columns = {
        key: value
        for key, value in source.items()
        if isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0
    }
    for key, value in source.items():
        if key not in columns and value is not None and fields.field_of(key) in _LABEL_FIELDS:
            raise DataError(f"the dict's {key!r} must be a list with one item for each context")
    if len(set(map(len, columns.values()))) > 1:
        raise DataError("the dict's columns differ in length")
    return numbered(_rows(columns))


def _rows(columns: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _is_hugging_face(value: Any) -> bool:
    return any(_is_a(value, "datasets", kind) for kind in _HUGGING_FACE_KINDS)


def _is_tf_data(value: Any) -> bool:
    return _is_a(value, "tensorflow", "data", "Dataset")


def _is_a(value: Any, module: str, *path: str) -> bool:
    """`isinstance` with no import: nobody holds an object of a library that is not loaded."""
    kind: Any = sys.modules.get(module)
    for name in path:
        kind = getattr(kind, name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def hub_origin(source: str, split: str | None) -> Origin:
    """Load `hf:NAME` or `hf:NAME:CONFIG`. A split may be a slice, such as `train[:1000]`."""
    datasets = require("datasets", "hf")
    try:
        dataset = datasets.load_dataset(*hub_name(source), split=split)
    except Exception as error:
        raise DataError(f"{source} cannot be loaded: {first_line(error)}") from error
    return _dataset_origin(dataset, split, source)


def _dataset_origin(dataset: Any, split: str | None, name: str = "the Hugging Face data set") -> Origin:
    if isinstance(dataset, dict):
        dataset = dataset[choose_split(name, split, dataset)]
    # A transform changes what the rows say, and may need any column; other formats only change their types.
    transformed = getattr(dataset, "format", {}).get("type") == "custom"
    dataset = dataset if transformed else dataset.with_format(None)

    def records(fields: Fields) -> Iterator[Record]:
        narrow = dataset.column_names and not transformed
        chosen = dataset.select_columns(fields.wanted(dataset.column_names)) if narrow else dataset
        return numbered(row for batch in chosen.iter(_BATCH_ROWS) for row in _rows(batch))

    return Origin.in_memory(name, records, rows=getattr(dataset, "num_rows", None))


def is_tfds_folder(folder: Path) -> bool:
    return (folder / "features.json").is_file() and (folder / "dataset_info.json").is_file()


def load_tfds(name: str, data_dir: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """The raw tf.data set of each split. `name` is a tfds name such as `squad/v2.0`, or a prepared version folder.

    Data that is not under `data_dir` (default: $TFDS_DATA_DIR or ~/tensorflow_datasets) is downloaded by tfds.
    """
    builder = _builder(name, data_dir)
    return {str(split): builder.as_dataset(split=split, shuffle_files=False) for split in builder.info.splits}


def tfds_origin(source: str, split: str | None) -> Origin:
    """A split may be a slice, such as `train[:1000]`."""
    builder = _builder(source.removeprefix("tfds:"), None)
    whole = choose_split(source, split and split.partition("[")[0], builder.info.splits)
    try:
        dataset = builder.as_dataset(split=split or whole, shuffle_files=False)
    except Exception as error:
        raise DataError(f"{source} cannot be loaded: {first_line(error)}") from error
    return _tf_data_origin(dataset, source)


def _tf_data_origin(dataset: Any, name: str = "the tf.data set") -> Origin:
    tf = require("tensorflow", "tf")
    if not isinstance(dataset.element_spec, dict):
        raise DataError(f"{name} must give dicts with a context and a question, as tfds does")
    if tf_is_endless(tf, dataset):
        raise DataError(f"{name} never ends; pass it without .repeat()")

    def records(fields: Fields) -> Iterator[Record]:
        context = fields.of(dataset.element_spec).get("context")
        if getattr(context, "shape", None) is not None and context.shape.rank:  # type: ignore[union-attr]
            raise DataError(f"{name} is batched; pass it without .batch()")
        try:
            yield from numbered(dataset.as_numpy_iterator())
        except tf.errors.OpError as error:
            raise DataError(f"{name} cannot be read: {first_line(error)}") from error

    known = int(dataset.cardinality())
    return Origin.in_memory(name, records, rows=known if known >= 0 else None)


def _builder(name: str, data_dir: str | os.PathLike[str] | None) -> Any:
    require("tensorflow", "tf")
    tfds = require("tensorflow_datasets", "tf")
    try:
        if is_tfds_folder(Path(name)):
            return tfds.builder_from_directory(name)
        # tfds looks at the variable only when it is imported, which in a notebook is often before it is set.
        builder = tfds.builder(name, data_dir=data_dir or os.environ.get("TFDS_DATA_DIR"))
        if not builder.is_prepared():
            warn(f"tfds:{name} is not in {builder.data_dir}, so tfds downloads it; offline, set TFDS_DATA_DIR")
            builder.download_and_prepare()
    except Exception as error:
        raise DataError(
            f"tfds:{name} cannot be loaded ({first_line(error)}); check the name and the network, "
            "or set TFDS_DATA_DIR to where it is prepared"
        ) from error
    return builder

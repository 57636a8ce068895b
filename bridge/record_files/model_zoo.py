"""The records that the model zoo's TinyBERT and MASS scripts read, found and configured as they do it."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ..adapters.intake import Intake
from ..arguments import as_path
from ..errors import DataError, SettingsError, argument, counted, warn
from ..reading.yaml_files import read_yaml
from ..stream import BatchStream
from .files import input_files, records_in
from .mindrecord import mindrecord_stream, read_header
from .tfrecord import tfrecord_stream

_TINYBERT = Intake(("input_ids", "input_mask", "segment_ids", "label_ids"), dtype="int32")
_MASS = Intake(("src", "src_padding", "target"), dtype="int32")


@dataclass(frozen=True)
class MassSettings:
    test_dataset: str = ""
    batch_size: int = 1
    result_path: str = ""


def tinybert_stream(data: Path, schema: str, dataset_type: str, batch_size: int) -> BatchStream:
    files = records_in(data)
    if data.is_dir() and (skipped := sorted(file.name for file in files if "db" in file.name)):
        files = [file for file in files if file.name not in skipped]
        if not files:
            raise DataError(f"the script skips names with 'db' in them, which leaves none in {data}; name the file")
        warn(f"like the script, skipped {counted(len(skipped), 'file')} with 'db' in the name, such as {skipped[0]}")
    if dataset_type == "mindrecord":
        return mindrecord_stream(files, _TINYBERT, batch_size)
    if read_header(first := input_files(files)[0]):
        raise DataError(f"{first.name} is a MindRecord file; pass {argument('dataset_type', 'mindrecord')}")
    # The run script turns an empty schema argument into the working folder.
    has_schema = schema and Path(schema).resolve() != Path.cwd()
    return tfrecord_stream(files, schema if has_schema else None, _TINYBERT, batch_size)


def mass_settings(config: Path | None, **flags: Any) -> MassSettings:
    """Take each setting from its flag, or else from the config's first document."""
    document = {} if config is None else read_yaml(config)
    values = {name: value for name, value in flags.items() if value is not None}
    for field in fields(MassSettings):
        value = document.get(field.name)
        if field.name in values or value is None:
            continue
        if type(value) is not type(field.default) or (isinstance(value, int) and value < 1):
            wanted = "a path" if isinstance(field.default, str) else "a whole number from 1"
            raise DataError(f"{config}: {field.name} must be {wanted}, not {value!r}")
        values[field.name] = value
    settings = replace(MassSettings(), **values)
    if not settings.test_dataset:
        raise SettingsError(
            f"pass {argument('test_dataset')}, or a {argument('config_path')} whose file sets test_dataset"
        )
    return settings


def mass_stream(settings: MassSettings) -> BatchStream:
    if settings.batch_size != 1:
        warn(f"the batch size is {settings.batch_size}, but MASS's own postprocess script works only with 1")
    return tfrecord_stream(records_in(as_path(settings.test_dataset)), None, _MASS, settings.batch_size)

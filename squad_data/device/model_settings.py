"""Let a model file settle an export's tokenizer, windows, batch size and packing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from bridge.errors import SettingsError, argument, warn
from bridge.models.input_names import Inputs, input_columns
from bridge.models.signature import Signature
from bridge.models.tokenizer_files import TokenizerDefinition, load_tokenizer

from ..batching.rows import INPUTS, PACKED_INPUTS
from ..features.preprocessing import METADATA_KEY, Preprocessing
from ..settings import DEFAULT_MAX_QUESTION_LENGTH, DEFAULT_STRIDE, DEFAULT_TOKENIZER, Default, FeatureSettings
from .folder import holds_logits

INPUT_COLUMNS = (*INPUTS, *PACKED_INPUTS, "unique_ids")

# Tables are padded to a round size, by a few hundred rows at most. BERT's cased and uncased vocabularies are 5% apart.
_SPARE_SHARE, _SPARE_ROWS = 0.02, 128


@dataclass(frozen=True)
class Choices:
    """An export's settings. None, or an absent window setting, means that the caller left it open."""

    tokenizer: Any
    windows: Mapping[str, Any]
    """Fields of `FeatureSettings`."""
    batch_size: int | None
    pack: bool | None

    def feature_settings(self) -> FeatureSettings:
        defaults = {"stride": DEFAULT_STRIDE, "max_question_length": DEFAULT_MAX_QUESTION_LENGTH}
        return FeatureSettings(**{**defaults, **self.windows})


def load_chosen_tokenizer(tokenizer: Any, trust_remote_code: bool) -> TokenizerDefinition:
    return load_tokenizer(DEFAULT_TOKENIZER if tokenizer is None else tokenizer, trust_remote_code=trust_remote_code)


def settled_by(model: Signature, given: Choices, inputs: Inputs | None, trust_remote_code: bool) -> Choices:
    """Fill in what the model decides. Anything given that contradicts it is an error."""
    columns = input_columns(model, INPUT_COLUMNS, inputs)
    pack = "sequence_ids" in columns
    if given.pack not in (None, pack):
        takes = "takes sequence_ids, so its rows must be" if pack else "takes no sequence_ids, so its rows cannot be"
        raise SettingsError(f"{model.path} {takes} packed; leave out {argument('pack')}")
    if "position_ids" in columns and not pack:
        raise SettingsError(
            f"{model.path} takes position_ids, which only packed rows have; export the model without that input"
        )
    windows = {name: value for name, value in given.windows.items() if not isinstance(value, Default)}
    tokenizer = given.tokenizer
    fixed_length = model.fixed(1, "max_length", windows.get("max_length"))
    if METADATA_KEY in model.metadata:
        carried = Preprocessing.from_json(model.metadata[METADATA_KEY], str(model.path))
        tokenizer = _carried_tokenizer(model, carried.tokenizer, tokenizer, trust_remote_code)
        windows = _carried_windows(model, carried.settings, windows)
    if fixed_length:
        windows["max_length"] = fixed_length
    batch_size = model.fixed(0, "batch_size", given.batch_size)
    definition = load_chosen_tokenizer(tokenizer, trust_remote_code)
    if "input_ids" in columns:
        _check_vocabulary(model, model.inputs[columns.index("input_ids")].name, definition)
    if not any(holds_logits(asdict(tensor)) for tensor in model.outputs):
        names = ", ".join(tensor.name for tensor in model.outputs)
        warn(f"no output of {model.path} ({names}) has the shape of span logits; was it exported with its answer head?")
    return Choices(definition, windows, batch_size, pack)


def _carried_tokenizer(model: Signature, carried: TokenizerDefinition, given: Any, trust: bool) -> TokenizerDefinition:
    other = carried if given is None else load_tokenizer(given, trust_remote_code=trust)
    if other.fingerprint != carried.fingerprint:
        raise SettingsError(
            f"{model.path} carries its own tokenizer, {carried.name}, and {other.name} differs from it; "
            f"leave out {argument('tokenizer')}"
        )
    return carried


def _carried_windows(model: Signature, carried: FeatureSettings, given: Mapping[str, Any]) -> dict[str, Any]:
    # How wrong offsets are treated is a matter of the data, not of the model.
    windows = {name: value for name, value in asdict(carried).items() if name != "alignment"}
    for name, value in windows.items():
        if given.get(name, value) != value:
            raise SettingsError(f"{model.path} was made for {argument(name, value)}, so it cannot take {given[name]}")
    # They fitted the model's training data, and may have to shrink for longer questions.
    return {**given, **windows, **{name: Default(windows[name]) for name in ("stride", "max_question_length")}}


def _check_vocabulary(model: Signature, ids_input: str, tokenizer: TokenizerDefinition) -> None:
    if not (rows := model.table_rows.get(ids_input)):
        return
    ids = max(tokenizer.backend().get_vocab().values()) + 1
    counts = (
        f"the tokenizer {tokenizer.name} has {ids:,} ids, and the embedding table of {model.path} has {rows:,} rows"
    )
    if ids > rows:
        raise SettingsError(f"{counts}; pass the model's own as {argument('tokenizer')}")
    if rows - ids > max(_SPARE_SHARE * rows, _SPARE_ROWS):
        warn(f"{counts}; check that it is the model's own")

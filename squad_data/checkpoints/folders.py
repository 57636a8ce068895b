"""Read a `Checkpoint` from a transformers folder or a hub repository, and save one as such a folder.

A folder that we save has config.json, model.safetensors and a tokenizer. Our window settings go in config.json under
`squad_data`, an entry that transformers keeps when it saves the model again.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arguments import as_path
from bridge.errors import BridgeError, DataError, MissingExtraError, SettingsError, argument, first_line, require, warn
from bridge.ordering import natural_key
from bridge.ragged import Array
from bridge.storage.atomic import staged
from bridge.storage.checksums import record_of
from bridge.storage.manifest import MANIFEST, Manifest, read_manifest
from bridge.tokenizers.definition import TokenizerDefinition, load_tokenizer
from bridge.tokenizers.loading import hub_advice
from bridge.tokenizers.names import TokenizerName, split_revision

from ..features.preprocessing import Choices
from ..settings import stored_threshold
from .checkpoint import Checkpoint, head_digest, preprocessing_for
from .families import DEFAULT_EPSILON, FAMILIES, HEAD, WORDS, ModelConfig

KIND = "model"
"""What the manifest of a saved folder calls it."""

_CONFIG, _WEIGHTS, _TOKENIZER = "config.json", "model.safetensors", "tokenizer.json"
_ADVICE = f"give a Hugging Face name, or a folder with {_CONFIG} and {_WEIGHTS}"
_IF_MISSING = "only safetensors weights are read, so if it has a pytorch_model.bin, save it again with transformers"
_IF_DAMAGED = "a weights file is cut short, or is only a Git LFS pointer; copy it again, or run `git lfs pull`"
_OUR_ENTRY, _VERSION = "squad_data", 2
# These describe the source's own head or storage. A classifier's three labels would give the span head three outputs.
_NOT_SAVED = {"id2label", "label2id", "num_labels", "_num_labels", "problem_type", "finetuning_task", "auto_map"}
_NOT_SAVED |= {"torch_dtype", "tokenizer_class", "transformers_version", "_name_or_path"}
# A built-in preset, such as bert_base_en_uncased, or a place such as kaggle://keras/bert/keras/bert_base_en.
_KERAS_HUB_NAME = re.compile(r"[a-z0-9]+(_[a-z0-9]+)+|\w+://.+")


class CheckpointFiles:
    """The files behind a checkpoint's name: a folder, or a hub name with an optional `@REVISION`.

    The first download settles the commit that all files come from. The object stands for its name wherever a path may.
    """

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.name = os.fspath(name)
        self.place = os.path.expanduser(self.name.removeprefix("hf://"))
        is_folder = os.path.isdir(self.place)
        if not is_folder and (os.path.exists(self.place) or self.name.startswith(("/", ".", "~"))):
            advice = "read it with keras.saving.load_model" if self.name.endswith(".keras") else _ADVICE
            raise DataError(f"the checkpoint {name} is not a folder; {advice}")
        self.is_on_hub = not is_folder and not _KERAS_HUB_NAME.fullmatch(self.place)
        self.pinned = self.place
        """Once a file has been fetched, a name that an update of the repository does not change."""

    def __fspath__(self) -> str:
        return self.name

    def fetch(self, file: str) -> Path:
        """Give the path of one file, after downloading it if need be."""
        if self.is_on_hub:
            from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

            repository, revision = split_revision(self.pinned)
            try:
                path = hf_hub_download(repository, file, revision=revision)
            except Exception as error:
                # The client turns to its cache when the network is down, but not when a proxy refuses.
                path = try_to_load_from_cache(repository, file, revision=revision)
                if isinstance(error, errors.HfHubHTTPError) or not isinstance(path, str):
                    raise
            self.pinned = f"{repository}@{Path(path).parents[file.count('/')].name}"
            return Path(path)
        if os.path.isdir(self.place):
            return Path(self.place, file).resolve(strict=True)
        try:
            # keras-hub has no public way to read one file from Kaggle or ModelScope.
            presets = require("keras_hub.src.utils.preset_utils", "keras")
        except MissingExtraError as error:
            raise MissingExtraError(f"there is no folder {self.name}; if it is a keras-hub preset, {error}") from None
        return Path(presets.get_file(self.place, file))

    def tokenizer(self, given: Any) -> TokenizerDefinition:
        """Load a tokenizer. One that has the model's name comes from the model's commit, not from the last one used."""
        if isinstance(given, str) and re.sub(":(un)?cased$", "", given) == self.place:
            return replace(load_tokenizer(given.replace(self.place, self.pinned, 1)), name=given)
        return load_tokenizer(given)

    @cached_property
    def config(self) -> dict[str, Any]:
        with self.explaining_errors(self.advice_if_missing(_CONFIG)):
            return dict(json.loads(self.fetch(_CONFIG).read_bytes()))

    def advice_if_missing(self, file: str) -> str:
        """Training in PyTorch and exporting to ONNX leave folders that look like a checkpoint, and are none."""
        folder = Path(self.place)
        if (folder / file).exists():
            return _ADVICE
        if _our_manifest(folder).get("kind") == "training":
            return "its training has not finished an epoch; the same `squad-data train` command resumes it"
        if graph := min(folder.glob("*.onnx"), default=None):
            tokenizer = f", with {argument('tokenizer', self.name)}" if (folder / _CONFIG).exists() else ""
            return f"it holds an ONNX model, so to answer with that, name the file {graph}{tokenizer}"
        if file == _WEIGHTS:
            request = f", or name the pull request that converts it, as {split_revision(self.place)[0]}@refs/pr/N"
            return _IF_MISSING + (request if self.is_on_hub else "")
        if (folder / "adapter_config.json").exists():
            return "it is a PEFT adapter, so merge it into its model with merge_and_unload(), and save that"
        inner = sorted(folder.glob(f"*/{_CONFIG}"), key=natural_key)
        return f"name one of the models inside it, such as {inner[-1].parent}" if inner else _ADVICE

    @property
    def is_keras_preset(self) -> bool:
        return "class_name" in self.config and "model_type" not in self.config

    @contextmanager
    def explaining_errors(self, advice: str = _ADVICE) -> Iterator[None]:
        try:
            yield
        except BridgeError:
            raise
        except Exception as error:  # the hub client, safetensors and keras-hub all raise their own
            cause, advice = first_line(error).rstrip("."), hub_advice(error) or advice
            raise DataError(f"cannot load the checkpoint {self.name}: {cause}; {advice}") from error


def model_files(*names: Any) -> list[Path]:
    """List the files on this machine that make up some models and tokenizers, so that no output replaces one."""
    found = []
    for path in (as_path(name) for name in names if isinstance(name, str | os.PathLike)):
        recorded = _our_manifest(path).get("files", ())
        found += [path, *path.glob("*.safetensors*"), *(path / file for file in (MANIFEST, *recorded))]
        with suppress(DataError):  # an ONNX or .keras file is no tokenizer
            found += TokenizerName.parse(str(path)).files(None).values()
    return [path for path in found if path.is_file()]


def _our_manifest(folder: Path) -> Manifest:
    """Give nothing for a folder that has no manifest, or has another tool's."""
    with suppress(DataError):
        return read_manifest(folder)
    return {}


def read_checkpoint(source: str | os.PathLike[str], tokenizer: Any = None) -> Checkpoint:
    """Read a model with its tokenizer, or with the one given. A model that has no span head gets a random one."""
    files = source if isinstance(source, CheckpointFiles) else CheckpointFiles(source)
    if files.is_keras_preset:
        raise DataError(f"{files.name} is a keras-hub preset; `squad-data convert` or SpanModel reads it, with Keras")
    if "model_type" not in files.config:
        raise DataError(
            f"the {_CONFIG} of {files.name} has no model_type, as is common in old checkpoints; add one to a copy of "
            f'the folder, such as "model_type": "bert" (squad-data reads {", ".join(FAMILIES)})'
        )
    with files.explaining_errors():
        config = ModelConfig.checked(files.config, files.name)
        ours = files.config.get(_OUR_ENTRY, {})
        if ours.get("version", _VERSION) > _VERSION:
            raise DataError(f"{files.name} was written by a newer squad-data; upgrade to read it")
        _check_saved(files, [_WEIGHTS, _TOKENIZER] if tokenizer is None else [_WEIGHTS])
        arrays = _read_arrays(files, config)
    if f"{HEAD}.weight" in arrays:
        head_trained = head_digest(arrays[f"{HEAD}.weight"]) != ours.get("untrained_head")
    else:
        head_trained, weight = False, np.random.default_rng(0).normal(0, 0.02, (2, config.size("hidden_dim")))
        arrays |= {f"{HEAD}.weight": weight.astype(np.float32), f"{HEAD}.bias": np.zeros(2, np.float32)}
    try:
        tokenizer = files.tokenizer(files.place if tokenizer is None else tokenizer)
    except BridgeError as error:
        if tokenizer is not None:
            raise
        warn(f"the model has no tokenizer to check its data against, since {error}")
        return Checkpoint(config, arrays, None, head_trained)
    threshold = _null_threshold(ours, arrays[f"{HEAD}.weight"], files.name)
    with files.explaining_errors():
        preprocessing = preprocessing_for(config, tokenizer, ours.get("settings", {}), threshold)
    return Checkpoint(config, arrays, preprocessing, head_trained)


def _check_saved(files: CheckpointFiles, names: list[str]) -> None:
    """Hold some files of a folder that we saved to its manifest. Users may edit the configs, so those are left out."""
    # Only transformers writes this entry. It has then saved a model over ours, and left our manifest behind.
    if _OUR_ENTRY not in files.config or "transformers_version" in files.config:
        return
    try:
        manifest = files.fetch(MANIFEST)
    except Exception:  # the hub client raises its own for a file that is not there
        return
    recorded = read_manifest(manifest.parent if files.is_on_hub else files.place)["files"]
    for name in names:
        if name in recorded and record_of(files.fetch(name)) != recorded[name]:
            raise DataError(
                f"{Path(files.name, name)} is damaged, or has changed since it was saved; copy the folder again, "
                f"or if you changed the file on purpose, delete the {MANIFEST} beside it"
            )


def _null_threshold(ours: dict[str, Any], head: Array, name: str) -> float | None:
    """Give the saved threshold, unless it is outdated. Training in PyTorch changes the weights, and keeps our entry."""
    threshold = float(ours["null_threshold"]) if "null_threshold" in ours else None
    if threshold is not None and ours.get("null_threshold_head") not in (None, head_digest(head)):
        warn(
            f"the weights of {name} have changed since its no-answer threshold of {threshold:.3g} was chosen, so that "
            f"is not used; to use it all the same, delete null_threshold_head from its {_CONFIG}"
        )
        return None
    return threshold


def _read_arrays(files: CheckpointFiles, config: ModelConfig) -> dict[str, Array]:
    """Read the weights that the config calls for. Only the span head and the pooler may be absent."""
    stored, shapes = _stored_tensors(files), config.shapes()
    if f"{HEAD}.weight" not in stored:
        del shapes[f"{HEAD}.weight"], shapes[f"{HEAD}.bias"]
    if "pooler.weight" in stored:
        shapes |= {"pooler.weight": (config.size("hidden_dim"),) * 2, "pooler.bias": (config.size("hidden_dim"),)}
    arrays = {}
    for name, shape in shapes.items():
        if name not in stored:
            raise ValueError(f"it has no tensor {name}")
        file, key = stored[name]
        if file.get_slice(key).get_dtype() == "BF16":
            require("ml_dtypes", "onnx")  # Importing this teaches numpy the type.
        arrays[name] = np.asarray(file.get_tensor(key), np.float32)
        if arrays[name].shape != shape:
            raise ValueError(f"{name} has shape {arrays[name].shape}, and its config needs {shape}")
    return arrays


def _stored_tensors(files: CheckpointFiles) -> dict[str, tuple[Any, str]]:
    """Give each tensor's open file and its key there, under the name that a `Checkpoint` has for it."""
    from safetensors import safe_open

    try:
        paths = [files.fetch(_WEIGHTS)]
    except Exception as missing:
        with files.explaining_errors(files.advice_if_missing(_WEIGHTS)):
            try:
                index = json.loads(files.fetch(f"{_WEIGHTS}.index.json").read_bytes())
            except Exception:
                raise missing from None
        paths = [files.fetch(shard) for shard in sorted(set(index["weight_map"].values()))]
    with files.explaining_errors(_IF_DAMAGED):
        opened: list[Any] = [safe_open(path, framework="np") for path in paths]
    stored = {key: file for file in opened for key in file.keys()}  # noqa: SIM118
    prefix = next((key.removesuffix(f"{WORDS}.weight") for key in stored if key.endswith(f"{WORDS}.weight")), "")

    def renamed(key: str) -> str:
        # Old checkpoints call a layer norm's weights gamma and beta.
        name = key.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias")
        return name.replace("pooler.dense", "pooler")

    return {renamed(key): (file, key) for key, file in stored.items()}


def save_checkpoint(checkpoint: Checkpoint, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a transformers folder, whole or not at all. `overwrite` replaces only a folder that this function wrote."""
    with staged(folder, KIND, overwrite=overwrite) as stage:
        for name, content in transformers_files(checkpoint).items():
            stage.write(name, [content])
        stage.publish({})


def transformers_files(checkpoint: Checkpoint) -> dict[str, bytes]:
    """Give the content of each file that `AutoModelForQuestionAnswering` and `AutoTokenizer` read."""
    from safetensors.numpy import save

    config, family = checkpoint.config, checkpoint.config.family
    preprocessing = checkpoint.preprocessing_with(Choices())
    if not family.reads_epsilon and config.epsilon != DEFAULT_EPSILON:
        raise SettingsError(
            f"this model's layer norms have the epsilon {config.epsilon:g}, and transformers' {family.architecture} "
            f"always uses {DEFAULT_EPSILON:g}, so its logits would change; convert it to ONNX instead"
        )
    ours: dict[str, Any] = {"version": _VERSION, "settings": preprocessing.stated_settings()}
    head = head_digest(checkpoint.arrays[f"{HEAD}.weight"])
    if preprocessing.null_threshold is not None:
        ours |= {"null_threshold": stored_threshold(preprocessing.null_threshold), "null_threshold_head": head}
    if not checkpoint.head_trained:
        ours["untrained_head"] = head
    values = {key: value for key, value in config.values.items() if key not in _NOT_SAVED}
    values |= {"architectures": [family.architecture], "dtype": "float32", _OUR_ENTRY: ours}
    tensors = {
        name if name.startswith(HEAD) else f"{family.prefix}.{name}": np.ascontiguousarray(checkpoint.arrays[name])
        for name in config.shapes()
    }
    return {
        _CONFIG: _json(values),
        _WEIGHTS: save(tensors, metadata={"format": "pt"}),
        _TOKENIZER: preprocessing.tokenizer.backend_json,
        "tokenizer_config.json": _json(_tokenizer_config(preprocessing.tokenizer, config)),
    }


def _tokenizer_config(tokenizer: TokenizerDefinition, config: ModelConfig) -> dict[str, Any]:
    return {
        # This class takes tokenizer.json as it is. A family's own class would rebuild it with its defaults.
        "tokenizer_class": "PreTrainedTokenizerFast",
        **tokenizer.special_tokens,
        "model_input_names": config.inputs(),
        "model_max_length": tokenizer.model_max_length or config.max_length,
        "padding_side": tokenizer.padding_side,
        "split_special_tokens": tokenizer.split_special_tokens,
    }


def _json(values: dict[str, Any]) -> bytes:
    return f"{json.dumps(values, indent=2, sort_keys=True)}\n".encode()

"""Make a recipe from a MindFormers YAML config, or from the data and the template that a user names.

MindFormers has two generations of data loader: that of 1.6, and the one that replaced it in 1.7. The later one still
answers to the name `CommonDataLoader` and translates 1.6's keys, and `use_legacy` and `pretrained_model_dir` exist in
both. So only a key that one of them cannot read tells which a config is for.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..arguments import check_choice
from ..errors import DataError, SettingsError, argument, name_list, suggest, warn
from ..packing.settings import COMPRESSED_MASK_BOUNDARIES, IGNORE
from ..reading.records import lookup
from ..reading.yaml_files import read_yaml
from .handlers import ADGEN, METHODS, PACKING, ROW_METHODS
from .loading import LOAD_KEYS
from .recipe import Generation, Options, Recipe, Step, setting

MAX_CONFIG_FILES = 64
EARLY, LATER = "1.6", "1.7 or later"

_LOADER_KEYS = {"type", "load_func", "dataset_path", "handler", "packing", "streaming"}
_TRAINING_KEYS = {
    *("shuffle", "column_names", "adaptor_config", "is_dynamic", "dataset_dir", "num_shards", "shard_id", "phase"),
    *("version", "create_attention_mask", "create_compressed_eod_mask", "compressed_eod_mask_length", "size"),
    *("use_broadcast_data", "dataset_state_dir", "save_step", "resume_step", "batch_size", "balance_spec"),
    *("python_multiprocessing", "num_parallel_workers", "input_columns", "origin_columns", "mock_config"),
    "create_position_ids",
    # Arguments of load_dataset that it no longer takes, or that change no record.
    *("trust_remote_code", "task", "ignore_verifications", "use_auth_token", "keep_in_memory", "save_infos"),
}
_COMMON_KEYS = {
    *("seq_length", "tokenizer", "tokenizer_name", "pretrained_model_dir", "trust_remote_code", "output_columns"),
    *("prompt_key", "is_dynamic", "pad_token_id", "ignore_token_id"),
}
_PACKING_KEYS = {"pack_strategy", "pad_token", "ignore_token", "dataset_shuffle", "seed"}
_LATER_LOADER_KEYS = (
    *("dataset_path", "create_attention_mask", "create_compressed_eod_mask", "compressed_eod_mask_length"),
    *("use_broadcast_data", "dataset_state_dir", "balance_spec"),
)
_LATER_HANDLER_KEYS = ("pack_strategy", "padding")
_ADGEN_COLUMNS = {"content": "prompt", "summary": "answer"}
_ABSENT = object()


def recipe_for(data: Sequence[str], template: str | None, split: str | None, options: Options) -> Recipe:
    """Make the recipe for files, folders, patterns and `hf:NAME`s, with the template of that name."""
    if template:
        check_choice("the template", template, options.templates)
    steps = (Step(template, {}, f"the {template} template", options.templates[template]),) if template else ()
    arguments = {"data": tuple(data), "split": split}
    return Recipe(
        name_list(data), None, arguments, steps, packing={}, generation=_named_generation(options.mindformers)
    )


def read_recipe(path: Path, options: Options) -> Recipe:
    """Make the recipe for a config's `train_dataset.data_loader`."""
    config = _read_with_bases(path, [])
    loader = _section(_section(config, ("train_dataset",), path), ("data_loader", "dataloader"), path)
    place = f"{path}, data_loader"
    _check_keys(loader, {*_LOADER_KEYS, *_TRAINING_KEYS, *LOAD_KEYS}, place)
    _choice(loader, "type", ("CommonDataLoader", "HFDataLoader"), place)
    load_func = _choice(loader, "load_func", ("load_dataset", "load_from_disk"), place) or "load_dataset"
    source = (setting(loader, "path", str, place) or setting(loader, "dataset_path", str, place) or "").strip()
    if not source:
        raise SettingsError(f"{place}: `path` is empty; name a data set, a folder, or a format such as json")
    if loader.get("data_files") in ("", [], {}):
        raise SettingsError(f"{place}: `data_files` is empty; name the files, or remove the key")
    if loader.get("streaming"):
        warn(f"{place}: `streaming` is ignored, and the whole data set is loaded, since the plan covers all of it")

    generation = _named_generation(options.mindformers) or _generation_of(loader)
    steps, packer, row_steps = _split_at_packing(_steps(loader, generation, options, place))
    arguments = {key: value for key, value in loader.items() if key in LOAD_KEYS and value is not None}
    is_legacy = setting(config, "use_legacy", bool, str(path)) is not False
    packing = (
        _packing_settings(packer, steps, loader, generation, place)
        if packer
        else _single_row_settings(steps, loader, is_legacy)
    )
    asked = packing.pop("ignore_token", None) if packing else None
    # The loader masks packed rows, always by -100. The model masks unpacked ones, by a label of its own.
    written = IGNORE if packer or not packing else _models_ignore_token(config)
    if asked not in (None, written):
        warn(f"{place}: the ignore token {asked} is written as {written}, since MindFormers would count it in the loss")
    return Recipe(
        source=str(arguments.get("data_files") or source),
        load_func=load_func,
        load_arguments={**arguments, "path": source},
        steps=steps,
        packing=packing and {**packing, "ignore_token": written},
        row_steps=row_steps,
        packing_mode=_choice(loader, "packing", ("pack", "truncate"), place),
        model_dir=setting(config, "pretrained_model_dir", str, str(path)),
        generation=generation,
        ignore_token=IGNORE if asked is None else asked,
    )


def training_keys(release: str, folder: str, *, is_packed: bool) -> dict[str, Any]:
    """The `data_loader` section with which that generation trains from a folder that `pack` wrote."""
    if release == EARLY:
        keys: dict[str, Any] = {"type": "CommonDataLoader", "load_func": "load_from_disk", "path": folder}
        return keys | ({"packing": "pack"} if is_packed else {})
    keys = {"type": "HFDataLoader", "load_func": "load_from_disk", "dataset_path": folder}
    return keys | ({"create_attention_mask": True} if is_packed else {})


def _models_ignore_token(config: Mapping[str, Any]) -> int:
    token = lookup(config, "model.model_config.ignore_token_id")
    return token if isinstance(token, int) and token < 0 else IGNORE


def _read_with_bases(path: Path, opened: list[Path]) -> dict[str, Any]:
    """Read a file over its `base_config` files. As in MindFormers, a later base replaces an earlier one's sections."""
    opened.append(path)
    if len(opened) > MAX_CONFIG_FILES:
        raise DataError(f"{opened[0]}: `base_config` loops, or draws on more than {MAX_CONFIG_FILES} files")
    config, base = read_yaml(path), dict[str, Any]()
    names = config.pop("base_config", None) or []
    for name in names if isinstance(names, list) else [names]:
        checked = setting({"base_config": name}, "base_config", str, str(path)) or ""
        base |= _read_with_bases(path.parent / checked, opened)
    return _merged(base, config)


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both else value
    return merged


def _section(parent: Mapping[str, Any], names: tuple[str, ...], path: Path) -> dict[str, Any]:
    for name in names:
        if isinstance(section := parent.get(name), dict):
            return section
    near = difflib.get_close_matches(names[0], [str(key) for key in parent if key not in names], n=1, cutoff=0.8)
    hint = f"is {near[0]!r} a misspelling of it?" if near else "pack reads train_dataset.data_loader"
    raise SettingsError(f"{path} has no section {names[0]!r}; {hint}")


def _steps(loader: Mapping[str, Any], generation: Generation, options: Options, place: str) -> list[Step]:
    entries = loader.get("handler") or []
    if not isinstance(entries, list):
        raise SettingsError(f"{place}: `handler` must be a list; start each entry with `- type:`")
    steps = []
    for number, entry in enumerate(entries, 1):
        where = f"{place}, handler {number}"
        if not isinstance(entry, dict) or not isinstance(entry.get("type"), str):
            raise SettingsError(f"{where} has no `type`; start it with `- type:` and the handler's name")
        name, settings = entry["type"], {str(key): value for key, value in entry.items() if key != "type"}
        template = None if "auto_register" in settings else options.templates_by_handler.get(name)
        if name == "CodeAlpacaInstructDataHandler" and template:
            template = options.templates["deepseek-coder"] if generation.release == EARLY else template
            if not generation.evidence:
                warn(
                    f"{where}: the prompt changed in MindFormers 1.7, and nothing in the config tells its release, so "
                    f"{generation.release} is assumed; name yours with {argument('mindformers')}"
                )
        if template:
            _check_keys(settings, {*_COMMON_KEYS, "padding", "columns"}, where)
        if name == ADGEN and "auto_register" not in settings:
            settings = {"column_mapping": _ADGEN_COLUMNS}
        if name == "save_to_disk":
            warn(f"{where}: save_to_disk is skipped; the output goes to the folder that pack was given")
        else:
            steps.append(Step(name, settings, where, template))
    return steps


def _split_at_packing(steps: list[Step]) -> tuple[tuple[Step, ...], Step | None, tuple[Step, ...]]:
    """Return the steps before the packing, the packing step, and the steps after it."""
    for at, step in enumerate(steps):
        if step.is_one_of([PACKING]):
            for later in steps[at + 1 :]:
                if later.name not in ROW_METHODS:
                    raise SettingsError(
                        f"{later.place}: {later.name} cannot follow {PACKING}; move it up, or "
                        f"{suggest(later.name, ROW_METHODS)}"
                    )
            return tuple(steps[:at]), step, tuple(steps[at + 1 :])
    return tuple(steps), None, ()


def _packing_settings(
    packer: Step, steps: tuple[Step, ...], loader: Mapping[str, Any], generation: Generation, place: str
) -> dict[str, Any]:
    given, where = packer.settings, packer.place
    _check_keys(given, _COMMON_KEYS | _PACKING_KEYS, where)
    modes = ("pack", "truncate")
    limits = [setting(step.settings, "seq_length", int, step.place) for step in steps if step.template]
    values = {
        "seq_length": setting(given, "seq_length", int, where),
        "mode": _choice(given, "pack_strategy", modes, where) or _choice(loader, "packing", modes, place),
        "max_sample_length": limits[-1] if limits else None,
        "max_per_row": _most_samples_per_row(loader, generation, place),
        "seed": setting(given, "seed", int, where),
        "shuffle": setting(given, "dataset_shuffle", bool, where),
        "pad_token": setting(given, "pad_token" if "pad_token" in given else "pad_token_id", int, where) or 0,
        "ignore_token": setting(given, "ignore_token" if "ignore_token" in given else "ignore_token_id", int, where),
    }
    return {key: value for key, value in values.items() if value is not None}


def _single_row_settings(steps: tuple[Step, ...], loader: Mapping[str, Any], is_legacy: bool) -> dict[str, Any] | None:
    """Give the settings for one sample a row. A legacy model takes one token more, and shifts the labels itself."""
    step = next((step for step in reversed(steps) if step.template), None)
    if step is None:
        return None
    given, where = step.settings, step.place
    length = setting(given, "seq_length", int, where)
    is_dynamic = setting(given, "is_dynamic", bool, where) or loader.get("packing")
    values = {
        "seq_length": length,
        "mode": "single",
        "overlong": "cut",
        "padded": setting(given, "padding", bool, where) is not False and not is_dynamic,
        "shifted": not is_legacy,
        "pad_token": setting(given, "pad_token_id", int, where),
        "ignore_token": setting(given, "ignore_token_id", int, where),
    }
    return {key: value for key, value in values.items() if value is not None}


def _most_samples_per_row(loader: Mapping[str, Any], generation: Generation, place: str) -> int | None:
    """How many samples a row may hold, where training uses the compressed mask."""
    adaptor = setting(loader, "adaptor_config", dict, place) or {}
    if adaptor.get("compress_mask"):
        length = setting(adaptor, "eod_pad_length", int, place) or COMPRESSED_MASK_BOUNDARIES
        # In 1.6 the mask's length is fixed.
        return min(length, COMPRESSED_MASK_BOUNDARIES) if generation.release == EARLY else length
    if loader.get("create_compressed_eod_mask"):
        return setting(loader, "compressed_eod_mask_length", int, place) or COMPRESSED_MASK_BOUNDARIES
    return None


def _named_generation(version: str | None) -> Generation | None:
    """The generation of a release such as "1.6" or "2.1.0"."""
    if version is None:
        return None
    if not (match := re.match(r"([0-9]{1,4})\.([0-9]{1,4})", version)):
        raise SettingsError(f"{argument('mindformers', version)} must be a release, such as 1.6 or 2.1")
    return Generation(LATER if (int(match[1]), int(match[2])) >= (1, 7) else EARLY, "it was named")


def _generation_of(loader: Mapping[str, Any]) -> Generation:
    """Tell the generation from a config's `data_loader`. Without evidence, the loader's name decides."""
    entries = loader.get("handler")
    handlers = [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
    handlers = [entry for entry in handlers if "auto_register" not in entry]
    for release, signs in ((LATER, _later_signs(loader, handlers)), (EARLY, _early_signs(loader, handlers))):
        if sign := next(signs, None):
            return Generation(release, f"the config has {sign}")
    return Generation(EARLY if loader.get("type") == "CommonDataLoader" else LATER, None)


def _later_signs(loader: Mapping[str, Any], handlers: list[dict[str, Any]]) -> Iterator[str]:
    if loader.get("type") == "HFDataLoader":
        yield "HFDataLoader"
    yield from (key for key in _LATER_LOADER_KEYS if key in loader)
    if lookup(loader, "adaptor_config.eod_pad_length", _ABSENT) is not _ABSENT:
        yield "eod_pad_length"
    for handler in handlers:
        yield from (key for key in _LATER_HANDLER_KEYS if key in handler)
        if handler.get("type") in METHODS:
            yield f"the handler {handler['type']}"
        if lookup(handler, "tokenizer.pretrained_model_dir", _ABSENT) is not _ABSENT:
            yield "pretrained_model_dir in a tokenizer block"


def _early_signs(loader: Mapping[str, Any], handlers: list[dict[str, Any]]) -> Iterator[str]:
    if loader.get("load_func") == "load_from_disk" and loader.get("path"):
        yield "path with load_from_disk"
    for handler in handlers:
        if handler.get("type") in (ADGEN, "LlavaInstructDataHandler"):
            yield handler["type"]
        if handler.get("tokenizer_name") and not handler.get("tokenizer"):
            yield "tokenizer_name and no tokenizer block"


def _check_keys(settings: Mapping[Any, Any], valid: Collection[str], place: str) -> None:
    """Refuse a key that is nearly a valid one. Any other may be meant for training, and gets a warning."""
    for key in map(str, settings):
        if key in valid:
            continue
        if difflib.get_close_matches(key.lower(), valid, n=1, cutoff=0.7):
            raise SettingsError(f"{place}: unknown key {key!r}; {suggest(key.lower(), valid)}")
        warn(f"{place}: the key {key!r} means nothing to pack, and is ignored")


def _choice(settings: Mapping[str, Any], key: str, choices: Collection[str], place: str) -> str | None:
    value = setting(settings, key, str, place)
    if value is not None:
        check_choice(f"{place}: `{key}`", value, choices)
    return value

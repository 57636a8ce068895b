"""Load a tokenizer through transformers, and work out what its files leave unsaid, such as its case and token types.

Importing transformers takes seconds, so `definition` calls this once for each tokenizer and caches the result.
"""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import DataError, MissingExtraError, SettingsError, argument, first_line
from .names import TokenizerName
from .offsets import mend_offsets

Files = Mapping[str, Path]

HUGGING_FACE_FILES = {"config.json", "tokenizer_config.json", "tokenizer.json"}

# Whether a model takes token_type_ids, for the families whose tokenizers say otherwise.
_TAKES_TYPE_IDS = {
    **dict.fromkeys(("albert", "big_bird", "fnet", "funnel", "rembert", "xlnet"), True),
    **dict.fromkeys(("distilbert", "modernbert", "mpnet"), False),
}
_BERT_SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]")
_WORD = re.compile(r"[^\W\d_]+")
# The share of words with a capital above which a vocabulary is cased. An uncased one may have a few, added by hand.
_CASED_SHARE = 0.01
_LOG_IN = "log in with `hf auth login` or by setting HF_TOKEN"
_HUB_ADVICE = {
    "GatedRepoError": f"the repository is gated, so accept its terms on its Hugging Face page, and {_LOG_IN}",
    "RepositoryNotFoundError": f"check the name, and if the repository is private, {_LOG_IN}",
    "ProxyError": "a proxy refused the connection, so check HTTPS_PROXY, or give a local folder",
    "LocalEntryNotFoundError": "check the name and the network, or give a local folder",
}

# On its import, transformers says that models need PyTorch. Ours do not, and the notice would send users to install it.
logging.getLogger("transformers").addFilter(lambda record: not record.getMessage().startswith("PyTorch was not found"))


def from_transformers(name: TokenizerName, commit: str | None, trust_remote_code: bool) -> Any:
    """Load a transformers tokenizer. A hub repository is read from the downloaded `commit`, or else fetched."""
    from transformers import AutoTokenizer

    files = name.files(None)
    if "vocab.txt" in files and not HUGGING_FACE_FILES & files.keys():
        return _from_vocabulary(files, name.lowercase)
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            name.location,
            revision=commit or name.revision,
            local_files_only=bool(commit) and not trust_remote_code,
            trust_remote_code=trust_remote_code,
            **({} if name.lowercase is None else {"do_lower_case": name.lowercase}),
        )
    except Exception as error:  # the hub client, the file parsers and a tokenizer's own code all raise their own
        raise _explained(error, name) from None
    if name.lowercase not in (None, _lowercases(tokenizer)):
        raise SettingsError(f"the case of the tokenizer {name.location} cannot be chosen; give its name alone")
    return tokenizer


def definition_fields(tokenizer: Any, name: str, files: Files) -> dict[str, Any]:
    """The content of a `TokenizerDefinition`, from a transformers tokenizer and the files that it was read from."""
    if not getattr(tokenizer, "is_fast", False):
        raise DataError(f"{name} is not a fast Hugging Face tokenizer, so it gives no character offsets")
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise DataError(f"the tokenizer {name} has no vocabulary: its tokenizer.json or vocabulary file is missing")
    backend = tokenizer.backend_tokenizer
    if backend.padding or backend.truncation:
        backend = type(backend).from_str(backend.to_str())
        backend.no_padding()
        backend.no_truncation()
    special = {role: str(token) for role, token in tokenizer.special_tokens_map.items() if role.endswith("_token")}
    template = tokenizer.chat_template
    return {
        "backend_json": mend_offsets(backend).to_str().encode(),
        "special_tokens": special,
        "special_ids": {role: tokenizer.convert_tokens_to_ids(token) for role, token in special.items()},
        "padding_side": tokenizer.padding_side,
        "pad_type_id": tokenizer.pad_token_type_id,
        "split_special_tokens": bool(tokenizer.split_special_tokens),
        "takes_type_ids": _takes_type_ids(tokenizer, backend, _config(files, "config.json")),
        # transformers writes "no limit" as 1e30.
        "model_max_length": int(tokenizer.model_max_length) if tokenizer.model_max_length < 1e9 else None,
        "chat_template": template.get("default") if isinstance(template, dict) else template,
        "tool_use_template": template.get("tool_use") if isinstance(template, dict) else None,
    }


def lowercases_by_accident(tokenizer: Any, name: TokenizerName, files: Files) -> bool:
    """Whether a cased vocabulary gets lower-case text only because that is BERT's default in transformers."""
    return (
        name.lowercase is None
        and "do_lower_case" not in _config(files, "tokenizer_config.json")
        and bool(getattr(tokenizer, "do_lower_case", False))
        and _is_cased(tokenizer.get_vocab())
    )


def _from_vocabulary(files: Files, lowercase: bool | None) -> Any:
    """Read a vocab.txt as Google's BERT does: a token a line, whose number is its id."""
    from transformers import BertTokenizer

    path = files["vocab.txt"]
    try:
        lines = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
    except UnicodeError:
        raise DataError(f"the vocabulary {path} is not UTF-8 text; save it as UTF-8") from None
    vocabulary = {line.strip(): number for number, line in enumerate(lines)}
    if missing := [token for token in _BERT_SPECIAL_TOKENS if token not in vocabulary]:
        raise DataError(f"{path} is not a BERT vocabulary with one token a line: it lacks {', '.join(missing)}")
    return BertTokenizer(
        vocab=vocabulary,
        do_lower_case=not _is_cased(vocabulary) if lowercase is None else lowercase,
        model_max_length=_config(files, "bert_config.json").get("max_position_embeddings"),
    )


def _is_cased(tokens: Iterable[str]) -> bool:
    words = [token for token in tokens if _WORD.fullmatch(token)]
    return sum(word != word.lower() for word in words) > _CASED_SHARE * len(words)


def _lowercases(tokenizer: Any) -> bool:
    normalizer = getattr(getattr(tokenizer, "backend_tokenizer", None), "normalizer", None)
    return normalizer is not None and "a" in normalizer.normalize_str("A")


def _takes_type_ids(tokenizer: Any, backend: Any, config: Mapping[str, Any]) -> bool:
    """The model's config decides. transformers' own list of inputs is wrong in both directions."""
    listed = "token_type_ids" in tokenizer.model_input_names
    if isinstance(size := config.get("type_vocab_size"), int):
        # Type ids that are all 0 are the model's default, so it loses nothing without them.
        return size > 1 and (listed or any(backend.encode("a", "a").type_ids))
    if "model_type" in config:
        return _TAKES_TYPE_IDS.get(str(config["model_type"]), listed)
    return listed or _TAKES_TYPE_IDS.get(type(tokenizer).__module__.rpartition(".tokenization_")[2], False)


def _config(files: Files, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(files[name].read_bytes())) if name in files else {}
    except (ValueError, TypeError) as error:
        raise DataError(f"{files[name]} is damaged: {first_line(error)}") from None


def hub_advice(error: BaseException) -> str | None:
    """Say what to do, if the error came of being kept from a hub repository."""
    return next(filter(None, (_HUB_ADVICE.get(type(cause).__name__) for cause in _causes(error))), None)


def _explained(error: Exception, name: TokenizerName) -> Exception:
    from huggingface_hub.errors import RevisionNotFoundError

    subject = f"the tokenizer {name.given}"
    if any(isinstance(cause, RevisionNotFoundError) for cause in _causes(error)):
        return DataError(f"the tokenizer {name.location} has no branch, tag or commit {name.revision!r}")
    if "trust_remote_code" in str(error):
        return DataError(f"{subject} runs its own code; pass {argument('trust_remote_code', True)} to allow it")
    files = name.files(name.downloaded_commit())
    if "tokenizer.json" not in files and any(file.endswith((".model", ".spm")) for file in files):
        if not HUGGING_FACE_FILES & files.keys():
            return DataError(
                f"{subject} has a SentencePiece model, which does not say what special tokens a row has; "
                "put the model's config.json or tokenizer_config.json beside it"
            )
        if find_spec("sentencepiece") is None:
            return MissingExtraError(f"{subject} has only a SentencePiece model; run: pip install sentencepiece")
    advice = f"; {hub_advice(error) or _HUB_ADVICE['LocalEntryNotFoundError']}" if name.revision else ""
    return DataError(f"cannot load {subject}: {first_line(error).rstrip('.')}{advice}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__

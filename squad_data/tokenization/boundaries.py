"""Where a text may be cut without changing its tokens.

A cut goes before a single space between two ordinary characters, and only for a tokenizer whose definition shows that
no step of it acts across such a space. BERT's steps also set every Chinese character and punctuation mark apart, so
under them a cut goes on both sides of one. A tokenizer with any step that is not listed here takes each text whole.
"""

from __future__ import annotations

import json
import re
import string
import unicodedata
from typing import Any

import numpy as np

from bridge.ragged import Array

MAY_BEGIN, MAY_END, _STANDS_ALONE, _KNOWN = 1, 2, 4, 8

_UNICODE_FORMS = {"NFC", "NFD", "NFKC", "NFKD", "Lowercase"}
_CHARACTERWISE = _UNICODE_FORMS | {"BertNormalizer", "StripAccents", "Nmt", "Precompiled"}
# The first pre-tokenizer, and the normalizers that it is safe behind. Byte-level BPE groups runs of spaces, so nothing
# before it may add a space or delete the character beside one.
_SPLITTERS = {
    "BertPreTokenizer": _CHARACTERWISE,
    "Whitespace": _CHARACTERWISE,
    "WhitespaceSplit": _CHARACTERWISE,
    "Metaspace": _CHARACTERWISE,
    "ByteLevel": _UNICODE_FORMS,
}
_WITHIN_WORDS = {*_SPLITTERS, "Punctuation", "Digits"}
_POST_PROCESSORS = {"TemplateProcessing", "BertProcessing", "RobertaProcessing", "ByteLevel"}
# Letters that form one grapheme with a neighbouring space, which SentencePiece's normalizer reads as a unit.
_JOINS_A_SPACE = re.compile(
    "[\u0d4e\u0e33\u0eb3\U000111c2\U000111c3\U000113d1\U0001193f\U00011941\U00011a3a\U00011a84-\U00011a89"
    "\U00011d46\U00011f02]"
)
_CHINESE_BLOCKS = ((0x3400, 0x4DC0), (0x4E00, 0xA000), (0x20000, 0x2A6E0))
_PUNCTUATION = string.punctuation + "·–—‘’“”…、。〈〉《》「」『』【】！（），．：；？"
_CODE_POINTS = 0x110000


class Boundaries:
    """Finds the words of texts, for one tokenizer that `splits_at_spaces`."""

    def __init__(self, backend: Any) -> None:
        self._flags = np.zeros(_CODE_POINTS, np.uint8)
        self._stands_alone = np.zeros(_CODE_POINTS, bool)
        added = backend.get_added_tokens_decoder().values()
        # Whether a single-word token matches depends on its neighbours, and no added token may be cut.
        if has_bert_steps(backend) and not any(token.single_word for token in added):
            self._stands_alone[list(map(ord, _PUNCTUATION))] = True
            for start, stop in _CHINESE_BLOCKS:
                self._stands_alone[start:stop] = backend.normalizer.handle_chinese_chars
            self._stands_alone[[ord(character) for token in added for character in token.content]] = False

    def flags(self, code_points: Array) -> Array:
        """For each character, whether a word may begin with it (`MAY_BEGIN`) and end with it (`MAY_END`)."""
        flags: Array = self._flags[code_points]
        unknown = flags == 0
        for new in np.flatnonzero(np.bincount(code_points[unknown])).tolist():
            self._flags[new] = _KNOWN | _flags_of(chr(new)) | (_STANDS_ALONE if self._stands_alone[new] else 0)
        flags[unknown] = self._flags[code_points[unknown]]
        return flags

    def word_offsets(self, characters: Array, text_offsets: Array) -> Array:
        """Where each word starts, with the space before it, and where the last one ends."""
        flags = self.flags(characters)
        begins, ends, alone = ((flags & flag) > 0 for flag in (MAY_BEGIN, MAY_END, _STANDS_ALONE))
        is_cut = np.zeros(len(characters) + 1, bool)
        is_cut[:-2] = (characters[:-1] == ord(" ")) & begins[1:]
        # A space that ends a text has no word after it.
        is_cut[text_offsets[1:] - 1] = False
        is_cut[1:-1] |= (alone[:-1] | alone[1:]) & begins[1:]
        is_cut[1:-1] &= ends[:-1]
        is_cut[text_offsets] = True
        return np.flatnonzero(is_cut)


def splits_at_spaces(backend: Any) -> bool:
    normalizers = {step["type"] for step in _steps(backend.normalizer, "normalizers")}
    splitters = _steps(backend.pre_tokenizer, "pretokenizers")
    return (
        bool(splitters)
        and splitters[0]["type"] in _SPLITTERS
        and splitters[0].get("use_regex", True)
        and splitters[0].get("split", True)
        and normalizers <= _SPLITTERS[splitters[0]["type"]]
        and all(step["type"] in _WITHIN_WORDS for step in splitters)
        and all(step["type"] in _POST_PROCESSORS for step in _steps(backend.post_processor, "processors"))
        and (backend.normalizer is None or backend.normalizer.normalize_str("a b") == "a b")
        and not getattr(backend.model, "dropout", None)
        and all(_stays_in_its_word(token, normalizers) for token in backend.get_added_tokens_decoder().values())
    )


def has_bert_steps(backend: Any) -> bool:
    bert = ["BertNormalizer", "BertPreTokenizer"]
    is_plain = type(backend.normalizer).__name__ == bert[0]  # not wrapped in a sequence, which hides its settings
    return is_plain and step_types(backend) in ([*bert, "TemplateProcessing"], [*bert, "BertProcessing"])


def step_types(backend: Any) -> list[str]:
    """The normalizers, pre-tokenizers and post-processors, in order."""
    parts = (
        (backend.normalizer, "normalizers"),
        (backend.pre_tokenizer, "pretokenizers"),
        (backend.post_processor, "processors"),
    )
    return [step["type"] for part in parts for step in _steps(*part)]


def uncuttable_texts(backend: Any) -> re.Pattern[str] | None:
    """SentencePiece's normalizer starts afresh after a special token, and what it meets there moves later offsets."""
    added = [re.escape(token.content) for token in backend.get_added_tokens_decoder().values()]
    return re.compile("|".join(added)) if added and "Precompiled" in step_types(backend) else None


def _flags_of(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] in "CZ" or _JOINS_A_SPACE.match(character):
        return 0
    return MAY_END if category[0] == "M" or category in ("Lm", "Sk") else MAY_BEGIN | MAY_END


def _steps(component: Any, sequence_key: str) -> list[dict[str, Any]]:
    def flattened(step: dict[str, Any]) -> list[dict[str, Any]]:
        return [leaf for inner in step[sequence_key] for leaf in flattened(inner)] if sequence_key in step else [step]

    return [] if component is None else flattened(json.loads(component.__getstate__()))


def _stays_in_its_word(token: Any, normalizers: set[str]) -> bool:
    if token.lstrip and token.normalized and "BertNormalizer" in normalizers:
        return False  # it would take in the space that this normalizer puts after a Chinese character
    # Normalizing other than printable ASCII could put a space into the token.
    pattern = r"[!-~]+" if token.normalized else r"\S+"
    return not token.rstrip and re.fullmatch(pattern, token.content) is not None

"""Whether a tokenizer's offsets cover the characters that it reads, and mending those that don't.

Answers are cut out of the context by these offsets, so a tokenizer that skips each word's first letter turns a perfect
"Rotterdam" into "otterdam".
"""

from __future__ import annotations

import json
from typing import Any

from ..errors import DataError

_PROBE = "Trains leave Rotterdam at noon, and a seat (one of 40) costs 5 euros"


def mend_offsets(backend: Any) -> Any:
    """The `tokenizers.Tokenizer` itself, or a copy with the same ids where that has whole offsets and it has not.

    Byte-level post-processors trim a token's leading space from its offsets. Where the pre-tokenizer added that space
    and the text has none, a letter goes instead, so the copy trims nothing.
    """
    if not _skipped_places(backend):
        return backend
    definition = json.loads(backend.to_str())
    _stop_trimming(definition["post_processor"] or {})
    mended = type(backend).from_str(json.dumps(definition))
    return backend if _skipped_places(mended) else mended


def check_offsets(backend: Any, name: str) -> None:
    """Refuse a `tokenizers.Tokenizer` whose offsets skip characters."""
    if skipped := _skipped_places(backend):
        seen = "".join("_" if place in skipped else character for place, character in enumerate(_PROBE))
        raise DataError(
            f"the tokenizer {name} would cut answers, because its offsets skip characters: they cover only {seen!r} "
            f"of {_PROBE!r}; correct its tokenizer.json, or use another tokenizer"
        )


def _skipped_places(backend: Any) -> list[int]:
    """The probe's letters and digits that lie in no token's span, although the ids depend on them."""

    def encoded(text: str) -> Any:
        return backend.encode(text, add_special_tokens=False)

    try:
        whole = encoded(_PROBE)
        covered = {place for start, end in whole.offsets for place in range(start, end)}
        missed = [place for place, character in enumerate(_PROBE) if character.isalnum() and place not in covered]
        return [place for place in missed if encoded(_PROBE[:place] + _PROBE[place + 1 :]).ids != whole.ids]
    except Exception:  # a vocabulary with no unknown token may fail on the probe, and still read the user's text
        return []


def _stop_trimming(processor: dict[str, Any]) -> None:
    if "trim_offsets" in processor:
        processor["trim_offsets"] = False
    for inner in processor.get("processors", ()):
        _stop_trimming(inner)

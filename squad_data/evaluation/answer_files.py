"""Write and score the official script's files, which are keyed by question id: answers, odds and n-best spans."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from bridge import progress
from bridge.errors import DataError, SettingsError, argument, counted, first_line, warn
from bridge.reading.records import WithRepeatedKeys, from_pairs
from bridge.storage.atomic import atomic_file

from ..examples import unique_ids
from ..normalization import NO_ANSWER_WORD, normalize
from ..sources import Source
from . import ScoreOptions
from .decoding import Decoded
from .grading import AnswerKey, Grading, Submission
from .report import ScoreReport

MAX_ANSWER_FILE_BYTES = 1 << 30
OFFICIAL_THRESHOLD = 1.0

_QUESTIONS_PER_BLOCK = 1024
_LISTED_ODDS = "no_answer_probability"


class _Span(msgspec.Struct, gc=False):
    text: str
    start: int
    end: int
    score: float


def write_by_id(path: Path, ids: Sequence[str], values: Iterable[Any]) -> None:
    """Write one JSON object, with a line for each question."""
    keys = unique_ids(ids)
    if renamed := [key for key, original in zip(keys, ids, strict=True) if key != original]:
        warn(f"{path} numbers {counted(len(renamed), 'repeated id')}, as in {renamed[0]!r}")
    with atomic_file(path) as file:
        for place, (key, value) in enumerate(zip(keys, values, strict=True)):
            file.write(b"%s\n %s: %s" % (b"," if place else b"{", _encoded(key), _encoded(value)))
        file.write(b"\n}\n")


def write_n_best(path: Path, ids: Sequence[str], decoded: Decoded) -> None:
    """Write each question's best spans, a block of questions at a time, since there may be millions."""
    blocks = progress.each("Writing", len(ids), "questions", _QUESTIONS_PER_BLOCK)
    questions = (spans for block in blocks for spans in decoded.candidates(block.start, block.stop))
    write_by_id(path, ids, (list(starmap(_Span, spans)) for spans in questions))


def _encoded(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        # Only the standard encoder can write half of a surrogate pair, as its escape.
        return json.dumps(value, default=msgspec.structs.asdict).encode()


def score_answer_file(
    source: Source, predictions: Path, null_odds: Path | None, reference: Path | None, options: ScoreOptions, seed: int
) -> ScoreReport:
    """Score the official answers file, or Hugging Face's list, and compare it with a reference file of either kind."""
    key = AnswerKey.of_source(source)
    grading = Grading(key, _submission(source, key, predictions, null_odds, options), options)
    if not grading.scores():
        raise DataError(f"{source.name} has no answers, so there is nothing to score against")
    if options.null_threshold is not None and grading.submission.null_odds is None:
        why = "the rules of 1.1 have no threshold" if options.rules == "1.1" else f"{predictions} has no {_LISTED_ODDS}"
        raise SettingsError(f"{argument('null_threshold')} does nothing without {argument('null_odds')}, since {why}")
    other = Grading(key, _submission(source, key, reference, None, options), options) if reference else None
    return ScoreReport(grading, other, seed)


def _submission(
    source: Source, key: AnswerKey, path: Path, odds_path: Path | None, options: ScoreOptions
) -> Submission:
    ids, content, may_lack = key.ids(), _parsed(path), options.rules == "1.1"
    is_partial = source.is_sampled or "up_to_limit" in source.note_counts
    odds_by_id = _parsed(odds_path) if odds_path else None
    if source.is_sampled and isinstance(content, dict):
        _refuse_numbered_ids(path, content, set(ids))
    if isinstance(content, list) and content:
        entries, content = content, _by_id(path, content)
        if not odds_path and any(entry.get(_LISTED_ODDS) is not None for entry in entries):
            odds_by_id = {str(entry["id"]): entry.get(_LISTED_ODDS) for entry in entries}
    texts, places = _matched(path, content, ids, "text", may_lack, is_partial)
    texts = [text or "" for text in texts]
    _warn_of_spelled_out_no_answers(path, key, texts)
    odds = tie_order = None
    # The rules of 1.1 have no threshold, and let a prediction be missing.
    if odds_path or (odds_by_id and not may_lack):
        numbers, tie_order = _matched(odds_path or path, odds_by_id, ids, "a number", is_partial=is_partial)
        # By way of text, an integer of any size becomes a float.
        odds = np.array(numbers, str).astype(np.float64)
    threshold = OFFICIAL_THRESHOLD if options.null_threshold is None else options.null_threshold
    return Submission(texts, odds, threshold, tie_order, places < 0 if may_lack else None)


def _refuse_numbered_ids(path: Path, names: Iterable[str], ids: set[str]) -> None:
    """`id#2` is the second question with that id in the whole data, and a sample cannot tell which one that is."""
    for name in names:
        if name.endswith("#2") and name.removesuffix("#2") in ids:
            raise DataError(f"{path} numbers repeated ids, as in {name!r}, so score it without {argument('sample')}")


def _parsed(path: Path) -> Any:
    # A pipe has no size, so it can only be read up to the limit.
    if (size := path.stat().st_size) <= MAX_ANSWER_FILE_BYTES:
        with open(path, "rb") as file:
            size = len(content := file.read((size or MAX_ANSWER_FILE_BYTES) + 1))
    if size > MAX_ANSWER_FILE_BYTES:
        raise DataError(f"{path} is larger than the limit of {MAX_ANSWER_FILE_BYTES:,} bytes")
    try:
        return json.loads(content, object_pairs_hook=from_pairs)
    except (ValueError, RecursionError) as error:
        cause = f"not valid JSON ({first_line(error)})" if content.strip() else "empty"
        form = "one JSON object, keyed by question id, such as `squad-data predict` writes to a .json file"
        raise DataError(f"{path} is {cause}; it must be {form}") from None


def _by_id(path: Path, entries: list[Any]) -> dict[str, Any]:
    for place, entry in enumerate(entries):
        if not isinstance(entry, dict) or not entry.keys() >= {"id", "prediction_text"}:
            raise DataError(
                f"{path} must be one JSON object from question id to text, or a list of objects with an id and a "
                f"prediction_text; its entry {place:,} is {json.dumps(entry)[:60]}"
            )
    return from_pairs([(str(entry["id"]), entry["prediction_text"]) for entry in entries])


def _matched(
    path: Path, values: Any, ids: list[str], what: str, may_lack: bool = False, is_partial: bool = False
) -> tuple[list[Any], Any]:
    """Give each question's value and its place in the file, or None and -1 where it has none.

    Where the gold data `is_partial`, as under a limit, entries for the other questions are expected.
    """
    if not isinstance(values, dict):
        raise DataError(f"{path} must be one JSON object, from question id to {what}")
    if isinstance(values, WithRepeatedKeys) and values.repeated:
        ids_twice = counted(len(values.repeated), "id")
        warn(f"{path} has differing entries for {ids_twice}, such as {values.repeated[0]!r}; the last one is scored")
    keys = [key if key in values else original for key, original in zip(unique_ids(ids), ids, strict=True)]
    found = [key for key in keys if key in values]
    if missing := [key for key in keys if key not in values]:
        lack = f"{path} has no entry for {len(missing):,} of {counted(len(ids), 'question')}, such as {missing[0]!r}"
        if not (may_lack and found):
            advice = f"; {argument('rules', '1.1')} scores them as wrong" if what == "text" and found else ""
            raise DataError(lack + advice)
        warn(f"{lack}; each scores 0")
    for key in found:
        if type(values[key]) not in ((str,) if what == "text" else (int, float)):
            raise DataError(f"{path}: the entry for {key!r} must be {what}, not {json.dumps(values[key])[:60]}")
    if shared := len(found) - len(set(found)):
        warn(f"{path}: questions that repeat an id, and share its entry: {shared:,}")
    if (extra := len(values) - len(set(found))) and not is_partial:
        warn(f"{path}: entries that match no question, and are ignored: {extra:,}")
    places = {key: place for place, key in enumerate(values)}
    return [values.get(key) for key in keys], np.array([places.get(key, -1) for key in keys])


def _warn_of_spelled_out_no_answers(path: Path, key: AnswerKey, texts: list[str]) -> None:
    """A language model that was taught with the `squad` template writes a word where the scripts expect nothing."""
    word = NO_ANSWER_WORD
    suspects = [at for at, text in enumerate(texts) if word in text.lower()]
    if count := sum(normalize([texts[at]]) == [word] and word not in normalize(key.answers[at]) for at in suspects):
        warn(f'{path}: predictions that say "{word}" and are scored as that word: {count:,}; "no answer" is written ""')

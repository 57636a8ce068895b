"""Answers that may not be spans at all: markers for "no answer", yes and no, line numbers, or several that differ.

Contexts that are only the name of a file are found here too.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from functools import cache

import numpy as np

from bridge.errors import DataError, argument
from bridge.ragged import Array, owners

from ..examples import Examples, Gold, Question
from ..normalization import normalize

# SubjQA and QuAC append their marker to the context, so that it looks like any other span.
_APPENDED_MARKERS = {"ANSWERNOTFOUND", "CANNOTANSWER"}
# These are real answers where an offset points at them.
_WORDS = (
    *("no answer", "<no answer>", "no answer present.", "noanswer", "no_answer", "unanswerable", "not found"),
    *("unknown", "none", "null", "n/a", "na", "-", "?"),
)
_NUMBERS = re.compile(r"\[?\d+(?:[,; ]+\d+)*\]?")
_FILE_NAME = re.compile(r"(?i)(?:(?![.!?] ).){1,300}\.(?:txt|md|pdf|docx?|odt|rtf|html?)\s*")
_DIGITS = re.compile(r"\d+")


def _in_any_case(*words: str) -> set[str]:
    return {spell(word) for word in words for spell in (str.lower, str.upper, str.title, str.capitalize)}


_YES_OR_NO = _in_any_case("yes", "no", "yes.", "no.")
_SUSPECTS = _APPENDED_MARKERS | _in_any_case(*_WORDS) | _YES_OR_NO


def apply_marker(question: Question, marker: str, notes: Counter[str]) -> None:
    """Take out the answers that are the marker. As in QuAC's scorer, half of them make the question unanswerable."""
    texts, wanted = question.answer_texts, marker.strip().casefold()
    kept = [at for at, text in enumerate(texts) if text.strip().casefold() != wanted]
    if len(kept) == len(texts):
        return
    if 2 * len(kept) <= len(texts):
        notes["marked"] += 1
        question.gold, kept = Gold.UNANSWERABLE, []
    else:
        notes["outvoted"] += len(texts) - len(kept)
    question.answer_texts = [texts[at] for at in kept]
    question.answer_starts = [question.answer_starts[at] for at in kept]
    question.textless = [new for new, old in enumerate(kept) if old in question.textless]


def count_file_names(examples: Examples, part_names: Mapping[int, str]) -> int:
    """Count the questions whose context is the name of a file, and refuse a part in which most are."""
    is_name = np.array([len(text) < 320 and bool(_FILE_NAME.fullmatch(text)) for text in examples.contexts], bool)
    named = is_name[examples.context_index]
    # A short text may just end in a file's name, so those with the words of a sentence are only counted.
    sure = named.copy()
    sure[named] = [len(examples.contexts[at].split()) <= 4 for at in examples.context_index[named].tolist()]
    for part in np.flatnonzero(2 * np.bincount(examples.parts, sure) > np.bincount(examples.parts)).tolist():
        first = examples.contexts[examples.context_index[sure & (examples.parts == part)][0]]
        raise DataError(
            f"{part_names[part]}: the contexts are names of files, such as {first[:60]!r}, and not their text; "
            f"give predict the files themselves with {argument('questions')}, or name the column that has the text "
            f"with {argument('columns', {'context': 'NAME'})}"
        )
    return int(named.sum())


def doubtful_answers(examples: Examples) -> Counter[str]:
    """Count the answers that may be no span of their context, and the questions with separate answers."""
    found: Counter[str] = Counter()
    texts, questions = examples.answer_texts, owners(examples.answer_counts)
    if not _SUSPECTS.isdisjoint(texts):
        contexts, starts = examples.context_index[questions].tolist(), examples.answer_starts.tolist()
        for text, context, start in zip(texts, contexts, starts, strict=True):
            if text not in _SUSPECTS:
                continue
            is_pointed_at = start >= 0 and examples.contexts[context][start : start + len(text)].lower() == text.lower()
            if text in _APPENDED_MARKERS or not is_pointed_at:
                found["yes_or_no" if text in _YES_OR_NO else f"maybe_marker:{text}"] += 1
    if examples.answer_counts.max(initial=0) > 1 and (count := _count_separate(examples, questions)):
        found["separate"] = count
    if (examples.answer_starts < 0).any() and (count := _count_positions(examples, questions)):
        found["maybe_positions"] = count
    return found


def _count_positions(examples: Examples, questions: Array) -> int:
    """Count the questions answered by bare numbers, in each file where most questions have one that the context lacks.

    Such numbers count lines, sentences or choices, so even those that are in the context are there by chance.
    """
    texts = examples.answer_texts
    numbers_in = cache(lambda context: set(_DIGITS.findall(examples.contexts[context])))
    has_numbers, has_misfit = np.zeros((2, len(examples)), bool)
    for at in np.flatnonzero(examples.answer_starts < 0).tolist():
        if _NUMBERS.fullmatch(texts[at]):
            question = questions[at]
            has_numbers[question] = True
            has_misfit[question] |= not numbers_in(examples.context_index[question]) >= {*_DIGITS.findall(texts[at])}
    misfits, answered = (np.bincount(examples.parts, which) for which in (has_misfit, examples.answer_counts > 0))
    return int(has_numbers[(2 * misfits > answered)[examples.parts]].sum())


def _count_separate(examples: Examples, questions: Array) -> int:
    """Count the questions with an answer that neither overlaps the first nor has its words."""
    texts, starts = examples.answer_texts, examples.answer_starts.copy()
    firsts = examples.answer_offsets[questions]
    # If the first answer has an offset, those without are its other spellings. If not, all are searched for.
    for at in np.flatnonzero((starts[firsts] < 0) & (examples.answer_counts[questions] > 1)).tolist():
        starts[at] = examples.contexts[examples.context_index[questions[at]]].find(texts[at])
    ends = starts + np.fromiter(map(len, texts), np.int64, len(texts))
    is_placed = (starts >= 0) & (ends > starts)
    apart = np.flatnonzero(is_placed & is_placed[firsts] & ((starts >= ends[firsts]) | (ends <= starts[firsts])))
    own, first = (normalize([texts[at] for at in answers.tolist()]) for answers in (apart, firsts[apart]))
    return len(
        {question for question, one, other in zip(questions[apart].tolist(), own, first, strict=True) if one != other}
    )

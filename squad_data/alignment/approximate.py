"""Repair an answer whose text differs a little from the context at its offset, as "tie" does from "time".

The difference may be a changed or missing letter, a dropped sign, or an added article. `nearly_at` looks only at the
starts that it is given, since somewhere in a whole context there is a near match for any short answer.
`may_be_another_fact` tells a slip from a difference that may be meant, such as 1990 and 1991.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from unicodedata import normalize

from .matching import Context, Span, fold, fold_answer, without_markup

# One edit turns a shorter text into too many other words.
_SHORTEST = 3
_CHARACTERS_PER_EDIT, _MOST_EDITS = 16, 12
# Folding takes letters apart, as "ế" into three, and an edit is of a whole letter.
_LONGEST_DECOMPOSITION = 3
_ARTICLE = re.compile(
    r"(?:an?|the|el|las?|los?|un[aeo]?|les?|il|gli|der|die|das|de[mn]|eine?)\s+(?=\S)|l['’]\s*(?=\S)", re.IGNORECASE
)
# A capital letter or a Roman numeral after a word tells things apart, as a digit does.
_LABEL = re.compile(r"(?<=\w[ -])(?:[IVX]+|[A-Z])\b")
_END_OF_CLAUSE = re.compile(r"[)\].,:;!?]+\s+")


def nearly_at(context: Context, answer: str, starts: Iterable[int]) -> Span | None:
    """Find the whole words that are most like the answer, beginning at one of `starts`. Earlier starts win a tie."""
    text = without_markup(answer).strip()
    found = [
        fit
        for start in starts
        if 0 <= start < len(context.text)
        for fit in (*_with_edits(context, text, start), *_with_another_article(context, text, start))
    ]

    def unlikeness(fit: tuple[int, Span]) -> tuple[int, ...]:
        # "Pariss" is one edit from both "Paris" and "Paris,", and "Typ I" from both "Type I" and "Type".
        there = context.text[slice(*fit[1])]
        words, length = abs(len(there.split()) - len(text.split())), abs(len(there) - len(text))
        return fit[0], words, there[-1].isalnum() != text[-1].isalnum(), length

    if not found or not text:
        return None
    start, end = min(found, key=unlikeness)[1]
    # A long answer has edits to spare, which a drifted offset would spend on the end of the clause before.
    before = _END_OF_CLAUSE.match(context.text, start, end) if text[0].isalnum() else None
    return before.end() if before else start, end


def may_be_another_fact(answer: str, found: str, *, has_copy: bool) -> bool:
    """Whether the difference may be meant, as in "1990" and "1991", or "type I" and "type II".

    Any other changed letter is a slip, unless the context has a copy of the answer too, as with "Iran" and "Iraq".
    """
    texts = [without_markup(text) for text in (answer, found)]
    if has_copy and len({"".join(filter(str.isalnum, fold(_without_article(text)))) for text in texts}) > 1:
        return True
    one, other = (re.findall(r"\d", fold(text)) for text in texts)
    labels = [set(_LABEL.findall(text)) for text in texts]
    return one != other or bool(labels[0] - labels[1] and labels[1] - labels[0])


def _without_article(text: str) -> str:
    return text[article.end() :] if (article := _ARTICLE.match(text)) else text


def _with_edits(context: Context, text: str, start: int) -> Iterator[tuple[int, Span]]:
    """Yield each span within the allowed edits, with their number."""
    from rapidfuzz.distance.OSA import distance

    folded = fold_answer(text)
    wanted = normalize("NFC", folded)
    allowed = min(1 + len(wanted) // _CHARACTERS_PER_EDIT, _MOST_EDITS)
    reach = allowed * _LONGEST_DECOMPOSITION
    first, there = context.folded_from(start, len(folded) + reach)
    if distance(folded, there[: len(folded)], score_cutoff=2 * reach) > 2 * reach:
        return
    for length in range(max(len(folded) - reach, 1), len(there) + 1):
        found = normalize("NFC", there[:length])
        edits = distance(wanted, found, score_cutoff=allowed)
        if edits > allowed or max(len(wanted), len(found)) < _SHORTEST:
            continue
        if (span := context.unfolded(first, first + length)) and context.is_whole_word(span):
            yield edits, span


def _with_another_article(context: Context, text: str, start: int) -> Iterator[tuple[int, Span]]:
    """Yield the answer without its article, which counts as one edit. The offset may or may not count the article."""
    if not (article := _ARTICLE.match(text)):
        return
    other = _ARTICLE.match(context.text, start)
    for rest_at in (start, *([other.end()] if other else []), start + article.end()):
        match = context.match_at(text[article.end() :], rest_at)
        if match and context.is_whole_word(match[:2]):
            yield 1, (start if other and rest_at == other.end() else match.start, match.end)

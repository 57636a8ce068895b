"""Choose among an answer's candidates by what the other answers show, and say when that does not choose.

A candidate's weight is how well its text fits, times the chance of each cause that would explain its offset, times
how common that cause is. How common the causes are is learned from the shard, by expectation-maximization:

1. Start from fixed prior counts, which alone decide for a lone answer.
2. Weigh each answer's candidates, and count each cause by its probability. No answer is evidence for itself.
3. Weigh again with those counts, and with what the neighbours in the paragraph now show.

So a file of word offsets teaches that offsets are words, and a file of meaningless offsets that nearness proves
nothing. The price is that one answer's place may depend on the others in its shard.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from .candidates import MEANINGLESS, NEARLY_THERE, PLACEHOLDER, Candidate, Cause, Drift, Misplaced
from .reasons import NOWHERE, Placement, Reason
from .units import Unit

_SURE = 0.95
"""A place that is less probable than this is a guess."""
_ROUNDS = 2
_NEIGHBOURS_EACH_WAY = 4
# A unit holds for a whole paragraph, so each neighbour that it fails to place counts against it.
_UNIT_MISS, _MOST_MISSES = 0.2, 3

_SAME_SHIFT = "a neighbour has the same shift"
_GROWING_SHIFT = "the shift lies between those of the neighbours"

# Each prior is a number of answers that are taken to have shown the cause already.
_PRIORS: dict[Cause, float] = {
    NEARLY_THERE: 1.5,
    _SAME_SHIFT: 1,
    _GROWING_SHIFT: 0.3,
    MEANINGLESS: 0.02,
    PLACEHOLDER: 0.02,
}
_UNIT_PRIORS = {Reason.WORDS: 0.01, Reason.MARKUP_OFFSET: 0.1, Reason.END: 0.005}
_ENCODING_PRIOR, _DRIFT_PRIOR = 3, 0.05

# A lone copy further than this from its offset was found, and has not drifted. An offset of 0 vouches for less.
_REACH, _REACH_FROM_ZERO = 200, 16
# Drift changes a little from one answer to the next; over a wider range, looking would be searching.
_DRIFT_SLACK, _WIDEST_DRIFT = 2, 32
# Chance makes a few drifted offsets look like those of escaped text, but not so many or so large a share.
_FEWEST_ESCAPED, _ESCAPED_SHARE = 2, 0.1


def weigh(paragraphs: Sequence[Sequence[Misplaced]]) -> Mapping[Cause, float]:
    """Give every candidate its probability, and count the causes. A paragraph is one context's answers."""
    for paragraph in paragraphs:
        _link_neighbours(paragraph)
    misplaced = [answer for paragraph in paragraphs for answer in paragraph]
    counts = _reweigh(misplaced, {})
    for _ in range(_ROUNDS):
        counts = _reweigh(misplaced, counts)
    usual = max(counts, key=counts.__getitem__, default=None)
    for answer in misplaced:
        _add_near_matches(answer, usual)
    for _ in range(_ROUNDS):
        counts = _reweigh(misplaced, counts)
    return counts


def placements(paragraph: Sequence[Misplaced], counts: Mapping[Cause, float], *, none_right: bool) -> list[Placement]:
    """Place weighed answers. `none_right` says that no other answer of their context is at its offset."""
    placed = [_placement(answer, counts) for answer in paragraph]
    moved = [(answer, place) for answer, place in zip(paragraph, placed, strict=True) if place != NOWHERE]
    shifts = {place.start - answer.expected for answer, place in moved}
    # Stripping a context's start leaves every offset too large, by the same amount.
    if none_right and len(shifts) == 1 and min(shifts) < 0 and len({place.start for _, place in moved}) > 1:
        return [place._replace(reason=Reason.STRIPPED) if place.reason == Reason.DRIFTED else place for place in placed]
    return placed


def _link_neighbours(paragraph: Sequence[Misplaced]) -> None:
    ordered = sorted(paragraph, key=lambda answer: (answer.expected, answer.text))
    for index, answer in enumerate(ordered):
        nearest = ordered[max(index - _NEIGHBOURS_EACH_WAY, 0) : index + _NEIGHBOURS_EACH_WAY + 1]
        answer.neighbours = [other for other in nearest if not _same_answer(answer, other)]


def _same_answer(one: Misplaced, other: Misplaced) -> bool:
    """Two wordings of one answer agree by necessity, on a wrong copy as on the right one."""
    short, long = sorted((one.text, other.text), key=len)
    return abs(one.expected - other.expected) <= len(long) and short in long


def _reweigh(misplaced: Sequence[Misplaced], counts: Mapping[Cause, float]) -> dict[Cause, float]:
    """Weigh every answer with the last round's counts, and give the new counts."""
    signals = {answer: _signals(answer) for answer in misplaced}
    total = sum(counts.values())
    recounted: dict[Cause, float] = defaultdict(float)
    for answer in misplaced:
        own: dict[Cause, float] = defaultdict(float)
        for candidate in answer.candidates.values():
            for cause, share in candidate.shares.items():
                own[cause] += share
        nearby: dict[Unit | int, float] = defaultdict(float)
        for other in answer.neighbours:
            for signal, share in signals[other].items():
                nearby[signal] += share / len(answer.neighbours)
        before, after = _shifts_beside(answer, signals)

        weights = []
        for candidate in answer.candidates.values():
            chances = candidate.causes | {_SAME_SHIFT: nearby.get(candidate.shift, 0)}
            if after is not None and min(before or 0, after) <= candidate.shift <= max(before or 0, after):
                chances[_GROWING_SHIFT] = 1 / (abs(after - (before or 0)) + 1)
            weight = {}
            for cause, chance in chances.items():
                count = _prior(cause) + max(counts.get(cause, 0) - own.get(cause, 0), 0)
                if isinstance(cause, Unit):
                    # A paragraph may come from another tool than the rest, so it says as much as the whole shard.
                    count += total * nearby.get(cause, 0)
                    misses = sum(bool(signals[other]) and cause not in signals[other] for other in answer.neighbours)
                    count *= _UNIT_MISS ** min(misses, _MOST_MISSES)
                weight[cause] = candidate.fit * chance * count
            weights.append(weight)
        whole = sum(sum(weight.values()) for weight in weights)
        for candidate, weight in zip(answer.candidates.values(), weights, strict=True):
            candidate.shares = {cause: part / whole for cause, part in weight.items()}
            for cause, share in candidate.shares.items():
                recounted[cause] += share
    return recounted


def _prior(cause: Cause) -> float:
    if isinstance(cause, Drift):
        return _DRIFT_PRIOR / cause.least
    return _UNIT_PRIORS.get(cause.reason, _ENCODING_PRIOR) if isinstance(cause, Unit) else _PRIORS[cause]


def _signals(answer: Misplaced) -> dict[Unit | int, float]:
    """Give what an answer tells its neighbours: the probability of each unit, and of each shift in no unit."""
    signals: dict[Unit | int, float] = defaultdict(float)
    for candidate in answer.candidates.values():
        for cause, share in candidate.shares.items():
            if cause not in (NEARLY_THERE, PLACEHOLDER):
                signals[cause if isinstance(cause, Unit) else candidate.shift] += share
    return signals


def _shifts_beside(
    answer: Misplaced, signals: Mapping[Misplaced, Mapping[Unit | int, float]]
) -> tuple[int | None, int | None]:
    """Give the sure shifts of the nearest neighbours before and after."""
    before = after = None
    for other in answer.neighbours:
        for signal, share in signals[other].items():
            if share >= _SURE and isinstance(signal, int):
                if other.expected > answer.expected:
                    return before, signal
                before = signal
    return before, after


def _add_near_matches(answer: Misplaced, usual: Cause | None) -> None:
    """Look for nearly the answer at its offset, as moved by the neighbours' drift or converted from their unit."""
    signals = {other: _signals(other) for other in answer.neighbours}
    units = [signal for each in signals.values() for signal, share in each.items() if share > 1 - _SURE]
    for unit in dict.fromkeys([*units, usual]):
        if isinstance(unit, Unit) and unit in answer.converted:
            answer.add_near([answer.converted[unit]], unit)
    before, after = _shifts_beside(answer, signals)
    shifts = [shift for shift in (before, after) if shift is not None]
    if shifts:
        bounds = [before or 0, *shifts] if abs(shifts[0]) <= _WIDEST_DRIFT else shifts
        if max(bounds) - min(bounds) <= _WIDEST_DRIFT:
            shifts += range(min(bounds) - _DRIFT_SLACK, max(bounds) + _DRIFT_SLACK + 1)
        starts = [answer.expected + shift for shift in dict.fromkeys(shifts)]
        if not any(one.span[0] in starts and not one.is_near for one in answer.candidates.values()):
            answer.add_near(starts)


def _placement(answer: Misplaced, counts: Mapping[Cause, float]) -> Placement:
    if not (best := answer.best()):
        return NOWHERE
    rivals = [other for other in answer.candidates.values() if not other.overlaps(best.span)]
    if best.is_doubtful or sum(other.probability for other in rivals) > 1 - _SURE:
        return Placement(*best.span, Reason.GUESSED)
    return Placement(*best.span, _reason(answer, best, counts, alone=not rivals))


def _reason(answer: Misplaced, best: Candidate, counts: Mapping[Cause, float], *, alone: bool) -> Reason:
    if best.is_near:
        return Reason.APPROXIMATE
    units = {cause: share for cause, share in best.shares.items() if isinstance(cause, Unit)}
    if sum(units.values()) > best.probability / 2:
        unit = max(units, key=units.__getitem__)
        if unit.reason == Reason.MARKUP_OFFSET and not _shows_markup(answer, best, counts):
            return Reason.DRIFTED
        # A small offset is the number of some word, so it takes another answer to show that words were counted.
        if unit.reason not in (Reason.WORDS, Reason.END) or counts[unit] - units[unit] > 1 - _SURE:
            return unit.reason
        if not alone:
            return Reason.GUESSED
    # An encoding that lands exactly on the answer names the fault, unless a neighbour has that shift without it.
    alike = [one for other in answer.neighbours if (one := other.best()) and one.shift == best.shift]
    for unit in units:
        if unit.reason not in _UNIT_PRIORS and all(unit in one.causes for one in alike):
            return unit.reason
    is_shown = best.shares[_SAME_SHIFT] > best.probability / 2
    if is_shown or not alone or abs(best.shift) <= (_REACH if answer.offset else _REACH_FROM_ZERO):
        return Reason.DRIFTED
    return Reason.FOUND if answer.context.is_whole_word(best.span) else Reason.GUESSED


def _shows_markup(answer: Misplaced, best: Candidate, counts: Mapping[Cause, float]) -> bool:
    """Whether there is a sign of HTML in the context, or in the offsets of many other answers.

    One shift is no sign, since a drift of 5 after an "ü" is also what `&uuml;` would give.
    """

    def share(of: Mapping[Cause, float]) -> float:
        return sum(of[cause] for cause in of if isinstance(cause, Unit) and cause.reason == Reason.MARKUP_OFFSET)

    if any(sign in answer.context.alphabet for sign in "&<>"):
        return True
    return share(counts) - share(best.shares) > max(_FEWEST_ESCAPED, _ESCAPED_SHARE * sum(counts.values()))

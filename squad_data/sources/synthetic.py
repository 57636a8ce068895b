"""Seeded question-answering data that a tiny model can learn.

A context states a few facts about one thing, among sentences that say nothing. Each question asks for one kind of
fact. Kinds share no words, so an answer occurs exactly once in its context; an unanswerable question asks for a kind
that the context leaves out.
"""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from itertools import count as counting
from typing import Any

from bridge.arguments import settle_whole
from bridge.errors import SettingsError, suggest
from bridge.reading.records import numbered
from bridge.storage.checksums import fingerprint_of

from .origins import Origin

GENERATOR_VERSION = 1
WORDS_PER_FACT = 10
MAX_WORDS = 1_000_000


@dataclass(frozen=True)
class Synthetic:
    """Generated questions that a small model can learn. It stands wherever a data file does.

    Args:
        count: The number of questions.
        seed: The same settings and seed give the same data.
        min_words: The words in the shortest context.
        max_words: The words in the longest. Each context's length is drawn evenly from this range.
        unanswerable: The chance that a question has no answer.
        wrong_offsets: The chance that an answer's offset is a few characters off. Nothing else depends on it.

    Example:
        dm = SquadDataModule(Synthetic(count=500, unanswerable=0.2), validation_share=0.1)
    """

    count: int = 1000
    seed: int = 0
    min_words: int = 20
    max_words: int = 120
    unanswerable: float = 0.0
    wrong_offsets: float = 0.0

    def __post_init__(self) -> None:
        settle_whole(self, "count", 1)
        settle_whole(self, "seed", 0)
        settle_whole(self, "min_words", WORDS_PER_FACT, MAX_WORDS)
        settle_whole(self, "max_words", self.min_words, MAX_WORDS)
        for name in ("unanswerable", "wrong_offsets"):
            share = getattr(self, name)
            if not isinstance(share, int | float) or not 0 <= share <= 1:
                raise SettingsError(f"{name} must be a share from 0 to 1, not {share!r}")
            object.__setattr__(self, name, float(share))


@dataclass(frozen=True)
class _Kind:
    statements: tuple[str, ...]
    questions: tuple[str, ...]
    values: tuple[str, ...]


def _each(text: str) -> tuple[str, ...]:
    return tuple(text.split("|"))


_KINDS = (
    _Kind(
        _each("The {thing} stands in {}.|Travellers find the {thing} in {}.|In {}, everyone knows the {thing}."),
        _each("Where is the {thing}?|Where does the {thing} stand?|Where can travellers find the {thing}?"),
        _each("Lisbon|Oslo|Nairobi|Kyoto|Zürich|São Paulo|Buenos Aires|Cape Town|Montréal|New Delhi|Cairo|Hanoi"),
    ),
    _Kind(
        _each("The {thing} was built in {}.|Work on the {thing} ended in {}.|In {} the {thing} was finished."),
        _each("When was the {thing} built?|When was the {thing} finished?|When did work on the {thing} end?"),
        tuple(str(year) for year in range(1900, 1990, 5)),
    ),
    _Kind(
        _each("The {thing} is painted {}.|Its doors were painted {} last spring.|From afar the {thing} looks {}."),
        _each("What colour is the {thing}?|Which colour was chosen for the {thing}?"),
        _each("crimson|yellow|purple|orange|white|dark green|pale blue|silver grey|black|bright pink"),
    ),
    _Kind(
        _each("The {thing} is made of {}.|Builders chose {} for the {thing}.|Its walls are {} throughout."),
        _each("What material is the {thing} made of?|Which material was used for the {thing}?"),
        _each("granite|marble|timber|concrete|bamboo|cast iron|stainless steel|baked clay|glass|copper"),
    ),
    _Kind(
        _each("The {thing} employs {} workers.|It takes {} people to run the {thing}.|A crew of {} keeps it going."),
        _each("How many people work at the {thing}?|How many workers does the {thing} need?"),
        _each("three|five|seven|twelve|fifteen|twenty-two|thirty|forty-eight|sixty|two hundred"),
    ),
    _Kind(
        _each("The {thing} is closed on {}.|Nobody may enter the {thing} on {}.|Every {} its gates stay shut."),
        _each("On which day is the {thing} closed?|What day does the {thing} stay shut?"),
        _each("Monday|Tuesday|Wednesday|Thursday|Friday|Saturday|Sunday"),
    ),
)
_THINGS = _each("lighthouse|museum|library|bridge|mill|observatory|theatre|station|market|tower|bakery|school")
_FILLER = (
    _each("Visitors|Local guides|Some neighbours|Most students|Passing sailors|Old letters|The newspapers"),
    _each("often mention|rarely discuss|still remember|like to describe|sometimes praise|never forget"),
    _each("the view|the quiet garden|its long history|the narrow stairs|the river nearby|the small café|the wind"),
    _each("at dusk|after the rain|during winter|with pride|(or so it is said)|without much detail|these days"),
)
_SHIFTS = (-5, -3, -2, -1, 1, 2, 3, 5)


def parse_synthetic(text: str) -> Synthetic:
    """`synthetic`, or `synthetic:count=200,seed=1`."""
    types = {field.name: type(field.default) for field in fields(Synthetic)}
    settings: dict[str, Any] = {}
    for setting in filter(None, text.partition(":")[2].split(",")):
        name, _, value = setting.partition("=")
        name = name.strip().replace("-", "_")
        if name not in types:
            raise SettingsError(f"{text}: there is no setting {name!r}; {suggest(name, types)}")
        try:
            settings[name] = int(value) if types[name] is int else float(value)
        except ValueError:
            wanted = "a whole number" if types[name] is int else "a share from 0 to 1"
            raise SettingsError(f"{text}: {name} must be {wanted}, not {value!r}") from None
    return Synthetic(**settings)


def synthetic_origin(settings: Synthetic) -> Origin:
    digest = fingerprint_of([GENERATOR_VERSION, asdict(settings)])
    return Origin.in_memory("synthetic", lambda _: numbered(_paragraphs(settings)), digest=digest, rows=settings.count)


def _paragraphs(settings: Synthetic) -> Iterator[dict[str, Any]]:
    chance, numbers, left = random.Random(settings.seed), counting(), settings.count
    while left:
        thing, words = chance.choice(_THINGS), chance.randint(settings.min_words, settings.max_words)
        kinds = chance.sample(_KINDS, len(_KINDS))
        stated = min(chance.randint(2, 4), words // WORDS_PER_FACT)
        values = [chance.choice(kind.values) for kind in kinds[:stated]]
        facts = [chance.choice(kind.statements).format(v, thing=thing) for kind, v in zip(kinds, values, strict=False)]
        context = _among_filler(facts, words, chance)
        entries = []
        for kind, value in list(zip(kinds, values, strict=False))[:left]:
            impossible = chance.random() < settings.unanswerable
            asked = chance.choice(kinds[stated:]) if impossible else kind
            start, shift = context.index(value), chance.choice(_SHIFTS)
            if chance.random() < settings.wrong_offsets:
                start += shift if start + shift >= 0 else -shift
            entries.append(
                {
                    "id": f"synthetic-{settings.seed}-{next(numbers)}",
                    "question": chance.choice(asked.questions).format(thing=thing),
                    "answers": [] if impossible else [{"text": value, "answer_start": start}],
                    "is_impossible": impossible,
                }
            )
        left -= len(entries)
        yield {"title": thing.capitalize(), "context": context, "qas": entries}


def _among_filler(facts: list[str], words: int, chance: random.Random) -> str:
    sentences = list(facts)
    words -= sum(len(fact.split()) for fact in facts)
    while words > 0:
        filler = " ".join(map(chance.choice, _FILLER)).split()[:words]
        sentences.append(" ".join(filler) + ".")
        words -= len(filler)
    chance.shuffle(sentences)
    return " ".join(sentences)

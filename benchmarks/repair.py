"""Damage the answers of two clean public files in each way, and count what repair makes of them.

It prints the table of docs/repair.md, and exits with status 1 if a target is missed. Nothing is timed.
"""

import argparse
import html
import random
import re
import string
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

from benchmarks.corpus import SQUAD, XQUAD, paragraphs_of
from benchmarks.harness import Bench
from bridge.tokenizers.definition import load_tokenizer
from squad_data.alignment import Reason, align
from squad_data.normalization import normalize
from squad_data.settings import DEFAULT_TOKENIZER
from squad_data.sources import open_source

# A file is damaged one part at a time, so that every answer is damaged once: a tenth at a time, and all at once.
PARTS = (10, 1)
MOST_WRONG = 0.002
LEAST_RECOVERED = {"entities in the answer": 0.99, "entities counted": 0.99, "offset by word": 0.99, "a typo": 0.9}


# Each damage takes a context, an answer and its start, and gives the damaged answer and offset.


def entities_in_answer(context, text, start, chance):
    return html.escape(text).encode("ascii", "xmlcharrefreplace").decode(), start


def entities_counted(context, text, start, chance):
    return text, len(html.escape(context[:start]))


def tags_in_answer(context, text, start, chance):
    word = chance.choice(list(re.finditer(r"\S+", text)))
    opening, closing = chance.choice([("<b>", "</b>"), ("<em>", "</em>"), ('<span class="x">', "</span>")])
    return text[: word.start()] + opening + word[0] + closing + text[word.end() :], start


def tags_counted(context, text, start, chance):
    """The offsets count a page in which one word in twelve was a link or in italics. The context has lost the tags."""
    return text, start + sum(width for place, width in lost_tags(context) if place < start)


@cache
def lost_tags(context):
    chance = random.Random(context)
    words = [word for word in re.finditer(r"\w+", context) if chance.random() < 1 / 12]
    return [(word.start(), len(chance.choice(["<i></i>", f'<a href="/wiki/{word[0]}"></a>']))) for word in words]


def typo(context, text, start, chance):
    """Change a letter, add one before it, or swap it with the next character, in answers of six letters or more."""
    letters = [at for at, character in enumerate(text) if character.isalpha()]
    if len(letters) < 6:
        return text, start
    at, letter = chance.choice(letters), chance.choice(string.ascii_lowercase)
    slip = chance.choice([letter + text[at + 1 : at + 2], letter + text[at : at + 2], text[at : at + 2][::-1]])
    return text[:at] + slip + text[at + 2 :], start


def dropped_letter(context, text, start, chance):
    letters = [at for at, character in enumerate(text) if character.isalpha()]
    if len(letters) < 2:
        return text, start
    at = chance.choice(letters)
    return text[:at] + text[at + 1 :], start


def added_article(context, text, start, chance):
    has_one = text.lower().startswith(("the ", "a ", "an "))
    return text if has_one else f"{chance.choice(['the', 'The', 'a'])} {text}", start


def by_word(context, text, start, chance):
    return text, len(context[: start + 1].split()) - 1


def by_token(context, text, start, chance):
    return text, sum(end <= start for end in token_ends(context))


@cache
def token_ends(context):
    return [end for _, end in bert().encode(context, add_special_tokens=False).offsets]


@cache
def bert():
    return load_tokenizer(DEFAULT_TOKENIZER).backend()


def sentence_starts(context, start):
    return [0, *(gap.end() for gap in re.finditer(r"[.!?]\s+(?=[A-Z])", context) if gap.end() <= start)]


DAMAGE = {
    "entities in the answer": entities_in_answer,
    "entities counted": entities_counted,
    "tags in the answer": tags_in_answer,
    "lost tags counted": tags_counted,
    "a typo": typo,
    "a dropped letter": dropped_letter,
    "an added article": added_article,
    "offset by word": by_word,
    "offset by token": by_token,
    "offset by sentence": lambda context, text, start, chance: (text, len(sentence_starts(context, start)) - 1),
    "offset in sentence": lambda context, text, start, chance: (text, start - sentence_starts(context, start)[-1]),
    "offset of the end": lambda context, text, start, chance: (text, start + len(text)),
}


def clean_answers(paragraphs):
    """Each question's first answer."""
    firsts = ((one["context"], question["answers"][0]) for one in paragraphs for question in one["qas"])
    return [(context, answer["text"], answer["answer_start"]) for context, answer in firsts]


def counts(files, damage, parts, seed):
    chance, counted = random.Random(seed), Counter()
    for answers in files:
        drawn = [(chance.randrange(parts), damage(*answer, chance)) for answer in answers]
        for part in range(parts):
            given = [hurt if own == part else answer[1:] for answer, (own, hurt) in zip(answers, drawn, strict=True)]
            counted.update(outcomes(answers, given))
    return counted


def outcomes(answers, given):
    """Yield what became of each answer that the damage changed."""
    rows = [
        {"id": str(index), "context": answer[0], "question": "?", "answers": [{"text": text, "answer_start": offset}]}
        for index, (answer, (text, offset)) in enumerate(zip(answers, given, strict=True))
    ]
    alignments = list(map(align, open_source(rows).shards()))
    placed = [place for one in alignments for place in zip(one.starts, one.ends, one.reasons, strict=True)]
    for (context, text, start), damaged, (first, last, reason) in zip(answers, given, placed, strict=True):
        # Without its last letter an answer is still right at its offset: that is another label, and no fault.
        if damaged[1] == start and text.startswith(damaged[0]):
            continue
        if reason in (Reason.UNPLACED, Reason.GUESSED):
            yield "lost" if reason == Reason.UNPLACED else "guessed"
        else:
            same_text = len(set(normalize([text, context[first:last]]))) == 1
            yield "recovered" if same_text and first < start + len(text) and start < last else "wrong"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", type=Path, help="the folder with your copies of the public files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = [paragraphs_of(Bench(Path(folder), options.data, 1), file) for file in (XQUAD, SQUAD)]
    seed, files, missed = options.seed, [clean_answers(paragraphs) for _, paragraphs in found], []
    print(f"Answers of {' and '.join(title for title, _ in found)}\n")
    print("| Damage | Answers | Recovered | Lost | Guessed | Wrong, no flag |\n|---|--:|--:|--:|--:|--:|")
    for name, damage in DAMAGE.items():
        runs = [counts(files, damage, parts, seed) for parts in PARTS]
        if not all(runs):  # One kind of damage changes no synthetic answer.
            continue
        cells = [f"{runs[-1].total():,}"]
        for outcome, digits in ("recovered", 1), ("lost", 1), ("guessed", 1), ("wrong", 2):
            cells.append("/".join(f"{100 * run[outcome] / run.total():.{digits}f}" for run in runs))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        for parts, run in zip(PARTS, runs, strict=True):
            if run["wrong"] > MOST_WRONG * run.total() or run["recovered"] < LEAST_RECOVERED.get(name, 0) * run.total():
                missed.append(f"{name}, in {1 / parts:.0%} of the answers: {dict(run)}")
    if missed:
        sys.exit("\n".join(["Targets missed:", *missed]))


if __name__ == "__main__":
    main()

import random
import unicodedata
from dataclasses import replace

import pytest

from bridge.errors import DataError
from squad_data.alignment import Reason, align, search
from squad_data.sources import open_source
from tests.helpers import question

FAR = " and so on," * 30 + " "


def aligned(context, *answers, strict=False):
    """One question for each (text, offset)."""
    (examples,) = open_source([question(context, text, start=start) for text, start in answers]).shards()
    result = align(examples, strict)
    return list(zip(result.starts.tolist(), result.ends.tolist(), result.reasons.tolist(), strict=True))


@pytest.mark.parametrize(
    ("context", "text", "offset", "span", "reason"),
    [
        ("a red fox", " red ", 1, (2, 5), Reason.EXACT),
        ("a red fox", " red", 2, (2, 5), Reason.OUTER_WHITESPACE),
        ("a red fox, Red", "Red", 2, (2, 5), Reason.CASE),
        ("red \xa0fox, red fox", "red fox", 0, (0, 8), Reason.SPACING),
        ("cafe\u0301 or café", "café", 0, (0, 5), Reason.UNICODE_FORM),
        ("a red fox, red.", "red.", 2, (2, 5), Reason.PUNCTUATION),
        ('a "red" fox', '"red"', 3, (2, 7), Reason.DRIFTED),
        ("ééééé ha ha ha", "ha", 11, (6, 8), Reason.UTF8),
        ("😀😀😀😀 ha ha ha", "ha", 9, (5, 7), Reason.UTF16),
        ("a\nb\nc\nd\nha ha ha", "ha", 12, (8, 10), Reason.LINE_ENDS),
        ("a party of art", "art", 4, (11, 14), Reason.DRIFTED),
        ("我住在北京市", "北京。", -1, (3, 5), Reason.FOUND),
        ("ha ha", "ha", -1, (0, 2), Reason.GUESSED),
        ("ha ha", "ha", 999_999, (0, 2), Reason.GUESSED),
        ("opened in 1874.", "**1874**", -1, (10, 14), Reason.FOUND),
        ("opened in 1874.", "in *1874*", -1, (7, 14), Reason.FOUND),
        ("in Tilden now", "`Tilden`", -1, (3, 9), Reason.FOUND),
        ("in Tilden now", "`Tilden`", 3, (3, 9), Reason.PUNCTUATION),
        ("50 of them, or 50%", "**`50%`**", -1, (15, 18), Reason.FOUND),
        ("建于1874年。", "于**1874年**", -1, (1, 7), Reason.FOUND),
        ("a, or *a* here", "*a*", -1, (6, 9), Reason.FOUND),
        ("room 234", "2*3*4", -1, (-1, -1), Reason.UNPLACED),
        ("grade A", "A*", -1, (-1, -1), Reason.UNPLACED),
        ("written in C", "**C#**", -1, (-1, -1), Reason.UNPLACED),
        ("written in C", "C#", -1, (-1, -1), Reason.UNPLACED),
        ("in order", "no", -1, (-1, -1), Reason.UNPLACED),
        ("by AT&T now", "AT&amp;T", 3, (3, 7), Reason.MARKUP),
        ('say "hi" now', "&amp;quot;hi&#34;", 4, (4, 8), Reason.MARKUP),
        ("a caf&eacute; now", "café", 2, (2, 13), Reason.MARKUP),
        ("to Ann Lee now", '<a href="x">Ann</a> Lee', 3, (3, 10), Reason.MARKUP),
        ("to <b>Ann</b> Lee now", "Ann Lee", 3, (6, 17), Reason.MARKUP),
        ("a List<Name> now", "List&lt;Name&gt;", 2, (2, 12), Reason.MARKUP),
        ("by AT&T now", "AT&amp;T", -1, (3, 7), Reason.FOUND),
        ("a List now", "List<Name>", -1, (-1, -1), Reason.UNPLACED),
        (f'"A" & B: oak{FAR}oak', "oak", 23, (9, 12), Reason.MARKUP_OFFSET),
        (f"oak <b>and</b> <i>also</i> oak{FAR}", "oak", 13, (27, 30), Reason.MARKUP_OFFSET),
        (f"in Ghent.{FAR}the Ghent fair", "the Ghent", 3, (3, 8), Reason.APPROXIMATE),
        ("went to Ghent.", "the Ghent", 4, (8, 13), Reason.APPROXIMATE),
        ("saw the red fox", "a red fox", 4, (4, 15), Reason.APPROXIMATE),
        ("in the Ghent fair", "the Ghent", 7, (3, 12), Reason.DRIFTED),
        ("no time for ties", "tie", 3, (3, 7), Reason.APPROXIMATE),
        ("a form", "from", 2, (2, 6), Reason.APPROXIMATE),
        (f"in Iraq{FAR}Iran", "Iran", 3, (3, 7), Reason.GUESSED),
        ("in type I cells", "type II", 3, (3, 9), Reason.GUESSED),
        ("on vitamin D now", "vitamin C", 3, (3, 12), Reason.GUESSED),
        (
            "up: more ships left the old harbor today",
            "more ships left the old harbour today",
            2,
            (4, 40),
            Reason.APPROXIMATE,
        ),
        ("it cost 2.5 or 5.25", "5", -1, (-1, -1), Reason.UNPLACED),
        ("it cost 1,500 and then 500.", "500", 9, (23, 26), Reason.DRIFTED),
        ("عام و1388 م", "1388", 6, (5, 9), Reason.DRIFTED),
        ("גר בחיפה", "חיפה", -1, (4, 8), Reason.FOUND),
        ("في مدرسة", "درس", -1, (-1, -1), Reason.UNPLACED),
        ("in 1990,1991 and on", "1991", -1, (8, 12), Reason.FOUND),
        ("in Kraków, then", "Krakw", 3, (3, 9), Reason.APPROXIMATE),
        ("in Paris, then", "Pariss", 3, (3, 8), Reason.APPROXIMATE),
        ("a Type I fault", "Typ I", 2, (2, 8), Reason.APPROXIMATE),
        ("so P < .01 here", "P  .01", 3, (3, 10), Reason.APPROXIMATE),
        ("in 1991, then", "1990", 3, (3, 7), Reason.GUESSED),
        (f"a{FAR}Rotterdam", "Roterdam", 0, (-1, -1), Reason.UNPLACED),
        ("in Rotterdam", "Roterdam", -1, (-1, -1), Reason.UNPLACED),
        ("a fine party", "art", 0, (-1, -1), Reason.UNPLACED),
        ("a fine party", "art", -1, (-1, -1), Reason.UNPLACED),
        ("so they have less of it", "hey have less", 2, (4, 17), Reason.DRIFTED),
        ("oak, and then oak", "oak", 8, (14, 17), Reason.GUESSED),
    ],
)
def test_each_reason(context, text, offset, span, reason):
    assert aligned(context, (text, offset)) == [(*span, reason)]


DAMAGE = {
    "case": lambda before, text: (text.swapcase(), len(before)),
    "spacing": lambda before, text: (text.replace(" ", " \xa0"), len(before)),
    "form": lambda before, text: (unicodedata.normalize("NFD", text), len(before)),
    "whitespace": lambda before, text: (f"\t{text}\t", len(before)),
    "punctuation": lambda before, text: (f"“{text}。", len(before)),
    "utf16": lambda before, text: (text, len(before.encode("utf-16-le")) // 2),
    "utf8": lambda before, text: (text, len(before.encode())),
    "crlf as one": lambda before, text: (text, len(before.replace("\r\n", "\n"))),
    "lf as two": lambda before, text: (text, len(before.replace("\r\n", "\n").replace("\n", "\r\n"))),
    "stripped": lambda before, text: (text, len(before) + 9),
    "drift": lambda before, text: (text, len(before) + 1 - len(before) % 2 * 2),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damaged_answers_get_their_spans_back(kind):
    """Each answer recurs every few words, so the nearest occurrence is often the wrong one."""
    for seed in range(40):
        rng = random.Random(seed)
        words = rng.choices(["café noir", "red fox", "река Нева", "😀😀", "x\r\ny", "p\nq"], k=40)
        words[0], words[20] = "Start", "one of a kind"
        context = " ".join(words)
        picks = [20, *rng.sample([at for at, word in enumerate(words) if " " in word and at != 20], 3)]
        truth = [(" ".join(words[:at]) + " ", words[at]) for at in picks]
        damaged = [DAMAGE[kind](*answer) for answer in truth]
        for (before, text), (given, offset), found in zip(truth, damaged, aligned(context, *damaged), strict=True):
            # An offset that lands on another copy of the text looks right, and must not move.
            start = offset if context.startswith(given, offset) else len(before)
            if not any(context.startswith(other, at) for other, at in damaged) or start == offset:
                assert found[:2] == (start, start + len(text)), seed


def test_a_near_match_follows_the_drift_that_the_paragraph_shows():
    context = "Ships left the old harbour for Rotterdam before the first frost."
    answers = [("old harbour", 8), ("Roterdam", 24), ("first frost", 45)]
    assert aligned(context, *answers)[1] == (31, 40, Reason.APPROXIMATE)
    assert aligned(context, answers[1]) == [(-1, -1, Reason.UNPLACED)]


TOUR = "Eva left Ghent early. After many long days among the small towns of the north, Tom was married in Ghent."


def test_word_offsets_are_a_guess_until_the_paragraph_or_the_file_shows_them():
    married, place = question(TOUR, "Ghent", start=19), TOUR.rindex("Ghent")
    paragraph = [question(TOUR, "small towns", start=10), question(TOUR, "Tom", start=15)]
    file = [question(f"Bees kept hive {number} very warm.", "warm", start=5) for number in range(5)]
    for others, reason in ([], Reason.GUESSED), (paragraph, Reason.WORDS), (file, Reason.WORDS):
        result = align(*open_source([married, *others]).shards())
        assert (result.starts[0], result.reasons[0]) == (place, reason)


def test_nearness_proves_nothing_in_a_file_whose_offsets_mean_nothing():
    rng = random.Random(0)
    file = [question(f"{'so ' * rng.randrange(40)}warm {n}", "warm", start=rng.randrange(1, 120)) for n in range(80)]
    for others, reason in ([], Reason.DRIFTED), (file, Reason.GUESSED):
        assert align(*open_source([question(TOUR, "Ghent", start=11), *others]).shards()).reasons[0] == reason


def test_a_placeholder_of_0_does_not_point_at_a_similar_word():
    file = [question(f"Bees kept hive {number} very warm.", "warm", start=0) for number in range(80)]
    result = align(*open_source([question("Many of them came in May.", "May", start=0), *file]).shards())
    assert result.starts[0] == 21


def test_entities_are_blamed_only_where_something_shows_them():
    file = [question(f"In Zürich, hive {number} is warm.", "hive", start=16) for number in range(6)]
    assert set(align(*open_source(file).shards()).reasons) == {Reason.MARKUP_OFFSET}
    assert align(*open_source(file[:1]).shards()).reasons.tolist() == [Reason.DRIFTED]
    (drifted,) = open_source("synthetic:count=3000,wrong_offsets=0.5").shards()
    assert Reason.MARKUP_OFFSET not in align(drifted).reasons


def test_offsets_of_the_end():
    assert aligned(TOUR, ("small towns", 64), ("Tom", 82)) == [(53, 64, Reason.END), (79, 82, Reason.END)]


def test_confident_passes_over_a_guess():
    second = question("ha ha, oak", "ha", start=-1)
    second["answers"].append({"text": "oak", "answer_start": 7})
    (examples,) = open_source([question("ha ha, oak", "ha", start=-1), second]).shards()
    assert align(examples).chosen.tolist() == [0, 1]
    result = align(examples, confident=True)
    assert (result.chosen.tolist(), result.outcomes.tolist()) == ([-1, 2], [Reason.GUESSED, Reason.EXACT])


def test_strict_names_a_question_without_an_id_by_its_text(cli, tmp_path):
    (tmp_path / "a.csv").write_text("context,question,answer,answer_start\nIn Paris.,Where?,Paris,0\n")
    assert "question 'Where?'" in cli("prepare", tmp_path / "a.csv", "--alignment", "strict", status=1).err


def test_a_span_with_no_text_is_kept_but_never_counts_as_checked():
    (examples,) = open_source([question("a red fox", "red"), question("a red fox", "fox")]).shards()
    result = align(replace(examples, textless=[1]), strict=True)
    assert (result.starts.tolist(), result.outcomes.tolist()) == ([2, 6], [Reason.EXACT, Reason.UNCHECKED])


@pytest.mark.parametrize(
    ("name", "spans"),
    [("repair_moved", [(15, 23), (5, 9), (123, 128)]), ("repair_entities", [(9, 13), (8, 15), (36, 40)])],
)
def test_shared_cases(shared, name, spans):
    result = align(*open_source(shared / f"cases/{name}.jsonl").shards())
    assert list(zip(result.starts, result.ends, strict=True)) == spans


def test_a_blank_answer_gives_way_to_the_next_and_no_question_turns_unanswerable():
    row = question("a red fox", "")
    row["answers"].append({"text": "fox", "answer_start": 6})
    (examples,) = open_source([row, question("a red fox", " "), question("a red fox")]).shards()
    result = align(examples)
    assert result.chosen.tolist() == [1, -1, -1]
    assert result.outcomes.tolist() == [Reason.EXACT, Reason.UNPLACED, Reason.NO_ANSWER]


def test_strict_names_the_question():
    with pytest.raises(DataError, match="question 'q': the answer 'fox' is not at offset 5"):
        aligned("a red fox", ("fox", 5), strict=True)


def test_the_index_finds_what_scanning_does(monkeypatch):
    rng = random.Random(0)
    string = "".join(rng.choices("ab😀", k=300))
    asked = [("".join(rng.choices("ab😀", k=rng.randint(1, 6))), rng.randint(0, 300)) for _ in range(200)]

    def results():
        finder = search.Finder(string)
        return [(list(finder.after(*one)), list(finder.before(*one))) for one in asked]

    scanned = results()
    monkeypatch.setattr(search, "_INDEX_FROM_LENGTH", 0)
    monkeypatch.setattr(search, "_INDEX_AFTER_SCANS", 0)
    assert results() == scanned


def test_any_text_and_offset_give_a_trimmed_span_or_none():
    rng = random.Random(0)
    alphabet = [*'aAß İ."\n\r\u0301\u200b\ufeffﬁ😀中…´', "the ", "<b>", "&amp;", "&nbsp;", "&fjlig;", "&#0;", "&no;"]
    for _ in range(400):
        context = "".join(rng.choices(alphabet, k=rng.randint(1, 25))) + "a"
        answers = [("".join(rng.choices(alphabet, k=rng.randint(1, 3))), rng.randint(-1, 30)) for _ in range(5)]
        for start, end, _ in aligned(context, *answers):
            assert start == end == -1 or context[start:end] == context[start:end].strip() != ""

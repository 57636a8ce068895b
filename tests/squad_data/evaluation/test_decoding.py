import itertools

import numpy as np
import pytest

from bridge import DataError, DataWarning
from squad_data import SquadDataModule, Synthetic
from squad_data.batching.rows import LABELS
from squad_data.evaluation.span_edges import evidence, whole_end, whole_spans, whole_start
from tests.helpers import BERT, DEBERTA, ROBERTA, XLMR, perfect_logits, question


def module(data=None, **options):
    data = data or Synthetic(count=25, unanswerable=0.3)
    return SquadDataModule(validation=data, **{"max_length": 48, "stride": 12, "batch_size": 8} | options)


def perfect(dm):
    labels = dm._rows.gather(np.arange(len(dm._rows)), LABELS)
    return [perfect_logits(labels[name], dm.settings.max_length) for name in LABELS]


def noise(dm, seed=0):
    return np.random.default_rng(seed).normal(size=(2, len(dm._rows), dm.settings.max_length)).astype(np.float32)


def every_span(dm, start, end, longest):
    """For each question, the best score of each span, and the lowest no-answer score: by plain loops."""
    features = dm._rows.features
    types = dm._rows.gather(np.arange(len(start)), ["token_type_ids"])["token_type_ids"]
    spans, nulls = {}, {}
    for row, number in enumerate(features.columns["window_question"].tolist()):
        places = np.flatnonzero(types[row])[:-1]
        characters = features.columns["context_spans"][features.first_tokens(np.array([row]))[0] :]
        nulls[number] = min(nulls.get(number, np.inf), start[row, 0] + end[row, 0])
        text = features.ragged("context_text").text(features.columns["context"][number])
        cut_before, cut_after = (int(cut[0] and longest <= 12) for cut in features.cut_edges(np.array([row])))
        for first in range(cut_before, len(places)):
            for last in range(first, min(first + longest, len(places) - cut_after)):
                key = whole_start(text, characters[first, 0]), whole_end(text, characters[last, 1])
                best = spans.setdefault(number, {})
                best[key] = max(best.get(key, -np.inf), start[row, places[first]] + end[row, places[last]])
    return spans, nulls


@pytest.mark.parametrize(("longest", "n_best"), [(1, 1), (5, 1), (30, 1), (7, 4), (500, 20)])
@pytest.mark.filterwarnings("ignore:gold answers that are longer")
def test_the_best_spans_are_those_of_an_exhaustive_search(longest, n_best):
    dm = module()
    start, end = noise(dm, longest)
    spans, nulls = every_span(dm, start, end, longest)
    for number, answer in enumerate(dm.answers(start, end, max_answer_length=longest, n_best=n_best)):
        expected = sorted(spans[number].items(), key=lambda item: -item[1])[:n_best]
        assert [((span.start, span.end), span.score) for span in answer.candidates] == expected
        assert answer.null_odds == pytest.approx(nulls[number] - expected[0][1], abs=1e-5)
        assert answer.text == ("" if answer.null_odds > 0 else answer.candidates[0].text)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pack": True},
        {"order": "context-first"},
        {"tokenizer": ROBERTA},
        {"tokenizer": DEBERTA},
        {"tokenizer": XLMR, "pack": True},
    ],
)
def test_a_perfect_model_scores_100(options):
    dm = module(**options)
    scores = dm.score(*perfect(dm))
    assert (scores["HasAns_exact"], scores["NoAns_exact"], scores["total"]) == (100, 100, 25)


def test_the_threshold_decides_between_a_span_and_no_answer():
    dm = module()
    assert dm.score(*perfect(dm), null_threshold=-100)["HasAns_exact"] == 0
    never = dm.score(*perfect(dm), null_threshold=100)
    assert never["NoAns_exact"] < 50
    assert never["best_exact"] == 100


def test_only_labelled_data_without_unanswerable_questions_always_gets_an_answer():
    labelled = [question("Paris is big.", "Paris")]
    unlabelled = [{"id": "q", "context": "Paris is big.", "question": "What?"}]
    start, end = noise(module(labelled))
    start[:, 0] = 50
    with pytest.warns(DataWarning, match="as in SQuAD 1.1.*would give no answer to 1 question"):
        assert module(labelled).answers(start, end)[0].text
    assert not module(labelled).answers(start, end, null_threshold=0)[0].text
    assert not module(unlabelled).answers(start, end)[0].text


def test_an_unplaced_answer_is_still_evaluated_and_an_empty_context_is_answered():
    dm = module([question("Paris is big.", "Paris"), question("Paris is big.", "Rome", start=0), question("")])
    with pytest.warns(DataWarning, match="unplaced"):
        assert dm.score(*perfect(dm))["exact"] == pytest.approx(200 / 3)


def test_outputs_may_come_in_any_usual_form():
    dm = module(batch_size=1000)
    start, end = noise(dm)
    expected = dm.score(start, end)
    filler = np.full((1000 - len(start), 48), np.nan)
    assert dm.score(np.vstack([start, filler]), np.vstack([end, filler])) == expected
    assert dm.score(np.stack([start, end], axis=-1)) == dm.score([start, end]) == expected
    assert dm.score({"end_logits": end, "start_logits": start}) == expected


def test_wrong_shapes_and_nan_are_errors_but_masking_is_not():
    dm = module()
    start, end = noise(dm)
    with pytest.raises(DataError, match="have shape"):
        dm.score(start[:-1], end[:-1])
    with pytest.raises(DataError, match="differ in shape"):
        dm.score([start[0], start[1, :9]], end)
    start[3, 5:] = -np.inf
    assert dm.score(start, end)["total"] == 25
    end[5, 7] = np.nan
    with pytest.raises(DataError, match="end logits: row 5 holds NaN"):
        dm.score(start, end)


def test_an_answer_has_its_place_and_the_probability_of_its_window():
    context = "The mill in Ghent was built in 1802."
    dm = module([question(context, "Ghent"), question(context, id="r")])
    start, end = noise(dm)
    start[0, 0], start[1, 0] = -9, 9
    types = dm.predict_stream().arrays()["token_type_ids"]
    places = [0, *np.flatnonzero(types[0])[:-1]]
    total = np.exp(start[:, places]).sum(axis=1) * np.exp(end[:, places]).sum(axis=1)
    span, declined = dm.answers(start, end)
    assert context[span.start : span.end] == span.text != ""
    assert span.probability == pytest.approx(np.exp(span.candidates[0].score) / total[0], rel=1e-5)
    assert (declined.text, declined.start, declined.end) == ("", None, None)
    assert declined.probability == pytest.approx(np.exp(start[1, 0] + end[1, 0]) / total[1], rel=1e-5)


def test_tied_spans_come_in_the_order_of_the_context():
    dm = module([question("one two three", "two")])
    start, end = np.zeros((2, 1, 48), np.float32)
    start[0, 0] = -1
    assert [span.text for span in dm.answers(start, end, n_best=2)[0].candidates] == ["one", "one two"]


def test_repeated_ids_get_a_warning():
    dm = module([question("Paris is big.", "Paris"), question("Rome is old.", "Rome")])
    with pytest.warns(DataWarning, match="repeat an id, such as 'q': 1"):
        assert [answer.text for answer in dm.answers(*perfect(dm))] == ["Paris", "Rome"]


def pointing(dm, *spans):
    """Logits under which each `(row, first character, last character, score)` is a span of that score."""
    features, logits = dm._rows.features, np.full((2, len(dm._rows), 48), -20, np.float32)
    for row, *edges, score in spans:
        one = np.array([row])
        tokens = features.columns["context_spans"][features.first_tokens(one)[0] :]
        for side, at in enumerate(edges):
            logits[side, row, features.landmarks(one)[0][0] + np.argmax(tokens[:, 1] > at)] = score / 2
    return logits


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("It costs [$2,000],000, or less.", "$2,000,000"),
        ("It costs $2,[000].50.", "2,000.50"),
        ("Zhu ([1249–13]14) did", "1249–1314"),
        ("Pay 1\u202f[500]\u202f000 now", "1\u202f500\u202f000"),
        ("On [May 5],2020", "May 5"),
        ("Bob,2020,[35],180", "35"),
        ("3,[5],7", "5"),
        ("Rs 12,[34],567 and", "12,34,567"),
        ("See 3.[2].1 or", "3.2.1"),
        ("Es sind [1.234],50 Euro", "1.234,50"),
        ("in [5 days]12,13", "5 days"),
        ("the [19]th", "19th"),
        ("In [1990]. 5 came", "1990"),
        ("un[believ]ably so", "unbelievably"),
        ("a caf[e]\u0301s b", "cafe\u0301s"),
        ("[1990]년에", "1990"),
        ("[서울]에서", "서울"),
        ("و[القاهرة] هي", "القاهرة"),
        ("在[北京]大学", "北京"),
        ("a[ \r\n b\t]c", "b"),
    ],
)
def test_a_span_is_made_whole(marked, expected):
    start, end, text = marked.index("["), marked.index("]") - 1, marked.replace("[", "").replace("]", "")
    assert text[whole_start(text, start) : whole_end(text, end)] == expected


@pytest.mark.parametrize("tokenizer", [BERT, ROBERTA, XLMR, DEBERTA])
def test_candidates_are_whole_distinct_and_never_blank(tokenizer):
    context = "Signed:\t\t\r\n\r\n\n\nUnbelievably cafe\u0301\r\n\r\n 12,345.60\r\n"
    dm = module([question(context, id=str(number)) for number in range(12)], tokenizer=tokenizer)
    edges = {0, 6, 7, 15, 27, 28, 33, 38, 47}
    for answer in dm.answers(*noise(dm), n_best=50):
        places = [(span.start, span.end) for span in answer.candidates]
        assert len(places) == len(set(places)) == 15
        assert set(np.ravel(places)) == edges
    assert [one.candidates[0] for one in dm.answers(*noise(dm), n_best=50)] == [
        one.candidates[0] for one in dm.answers(*noise(dm))
    ]


def test_the_window_that_sees_past_an_edge_decides_there():
    context = "one " * 41 + "John Smith of Ghent " + "one " * 10
    dm, at = module([question(context, "John Smith")], stride=12), context.find("John")
    logits = pointing(dm, (0, at, at + 5, 9), (1, at, at + 14, 5))
    assert dm.inspect(0).windows[0].context.endswith("John Smith")
    assert dm.answers(*logits, max_answer_length=8)[0].text == "John Smith of Ghent"


@pytest.mark.parametrize(("length", "exact"), [(384, 4), (48, 1)], ids=["one window", "several"])
def test_separate_places_do_not_overlap_and_are_the_best_such(length, exact):
    """Each window drops its own overlaps first, so among several a later place may not be the best that is left."""
    dm = module(max_length=length)
    logits = noise(dm)
    every = dm.answers(*logits, n_best=10_000)
    for answer, all_spans in zip(dm.answers(*logits, n_best=4, separate=True), every, strict=True):
        spans, expected = answer.candidates, []
        assert all(a.end <= b.start or b.end <= a.start for a, b in itertools.combinations(spans, 2))
        for span in all_spans.candidates:
            expected += [span] * all(span.end <= kept.start or kept.end <= span.start for kept in expected)
        assert list(spans[:exact]) == expected[:exact]


def test_the_probability_of_no_answer_is_that_of_the_best_spans_window():
    dm = module([question("one " * 100)])
    start, end = np.full((2, len(dm._rows), 48), -20, np.float32)
    start[:, 0] = end[:, 0] = 2
    start[1, [0, 9]] = end[1, [0, 9]] = 3
    (answer,) = dm.answers(start, end, null_threshold=-9)
    assert (answer.text, answer.probability) == ("", pytest.approx(0.25))


def test_gold_answers_that_no_span_can_match_are_counted():
    dm = module([question("one two three four", "two three four"), question("one", "one", id="r")])
    with pytest.warns(DataWarning, match="limit of 2 tokens: 1 of 2; `max_answer_length=3` allows"):
        assert dm.score(*perfect(dm), max_answer_length=2)["exact"] == 50
    assert dm.score(*perfect(dm), max_answer_length=3)["exact"] == 100


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("It is old. Dr. R. Osei paid $2.50, e.g. in [May]. Then he\r\nleft.", "Dr. R. Osei paid $2.50, e.g. in May."),
        ("Title\r\n\r\nIt is\r\n[here]\n\nNext", "It is here"),
        ("One. [Two. Three]! Four.", "Two. Three!"),
        ("第一句。他在[北京]工作。第三句。", "他在北京工作。"),
        ("word " * 99 + "[x]" + " word" * 99, "…" + "word " * 40 + "x" + " word" * 40 + "…"),
    ],
)
def test_the_evidence_is_the_sentence_around_the_span(marked, expected):
    text, start, end = marked.replace("[", "").replace("]", ""), marked.index("["), marked.index("]") - 1
    found, at = evidence(text, start, end)
    assert (found, found[at : at + end - start]) == (expected, text[start:end])


def test_many_spans_are_made_whole_as_each_would_be_alone():
    random, pieces = np.random.default_rng(0), [*"abZ  (),.;12\n\u00a0é中٣'", "e\u0301"]
    texts = ["".join(random.choice(pieces, length)) for length in random.integers(1, 15, 300)]
    owners = random.integers(0, len(texts), 5000)
    spans = np.sort([random.integers(0, len(texts[owner]) + 1, 2) for owner in owners])
    alone = [
        [whole_start(texts[owner], start), whole_end(texts[owner], end)]
        for owner, (start, end) in zip(owners, spans.tolist(), strict=True)
    ]
    assert whole_spans(texts, owners, spans).tolist() == alone

import json
import random
import re
import string
import warnings

import numpy as np
import pytest

from bridge.errors import DataError, SettingsError
from squad_data.evaluation import ScoreOptions
from squad_data.evaluation.grading import AnswerKey, Grading, Submission
from squad_data.examples import Gold
from squad_data.normalization import check_language, language_hint, normalize


def evaluate(gold, predictions, language=None, rules="2.0", **columns):
    columns = {name: np.array(values) for name, values in columns.items()}
    states = np.array([Gold.ANSWERABLE if answers else Gold.UNANSWERABLE for answers in gold])
    key, given = AnswerKey(states, gold, None, None, None, ()), Submission(predictions, threshold=1.0, **columns)
    return Grading(key, given, ScoreOptions(language=language, rules=rules)).scores()


def test_the_official_figures(shared):
    predictions, odds, expected = (
        json.loads((shared / f"reference/squad2_scoring/{name}.json").read_text())
        for name in ("predictions", "null_odds", "expected")
    )
    articles = json.loads((shared / "data/squad2_dev_half.json").read_text())["data"]
    rows = [row for article in articles for paragraph in article["paragraphs"] for row in paragraph["qas"]]
    result = evaluate(
        [[answer["text"] for answer in row["answers"]] for row in rows],
        [predictions[row["id"]] for row in rows],
        null_odds=[odds[row["id"]] for row in rows],
    )
    assert list(result) == list(expected)
    assert result == pytest.approx(expected, abs=1e-9, rel=0)


def test_normalizing_together_equals_normalizing_each():
    rng = random.Random(0)
    texts = ["".join(rng.choices(["a", "n", "The", " ", "\n", ".", "é", "Σ", "«", "\ud800"], k=6)) for _ in range(2000)]
    bare = ["".join(c for c in text.lower() if c not in string.punctuation) for text in texts]
    assert normalize(texts) == [" ".join(re.sub(r"\b(a|an|the)\b", " ", text).split()) for text in bare]


def test_tied_odds_are_taken_in_the_order_given():
    def best(order):
        return evaluate([["x"], []], ["x", "y"], null_odds=[0.5, 0.5], tie_order=order)["best_exact"]

    assert (best([0, 1]), best([1, 0])) == (100, 50)


@pytest.mark.parametrize(
    ("language", "gold", "predicted", "f1"),
    [
        ("zh-CN", "北京市。", "北京", 80),
        ("ja", "すしや", "すし", 80),
        ("th", "กขค", "กข", 80),
        ("ko", "《부산》 항", "부산항에서", 75),
        ("es", "«el gato»", "gato", 100),
        ("ar", "الكتاب،", "كتاب", 100),
    ],
)
def test_languages(language, gold, predicted, f1):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It advises naming the language.
        assert evaluate([[gold]], [predicted])["f1"] == 0
    assert evaluate([[gold]], [predicted], language=language)["f1"] == pytest.approx(f1)


def test_hints_and_refusals():
    assert 'language="ja"' in language_hint(["東京はどこですか"])
    assert language_hint(["¿Dónde está 北京?"]) is None
    with pytest.raises(SettingsError, match="'ja'"):
        check_language("jp")
    with pytest.raises(DataError, match="question 1 are NaN"):
        evaluate([["x"]], ["x"], null_odds=[np.nan])


@pytest.mark.parametrize(
    ("gold", "predicted", "by_1_1", "by_2_0"),
    [
        (["the", "Paris"], "a", (100, 0), (0, 0)),
        (["The"], "The", (100, 0), (100, 100)),
        (["."], "", (100, 0), (100, 100)),
        (["Paris"], "", (0, 0), (0, 0)),
        (["in Paris"], "in  Paris.", (100, 100), (100, 100)),
    ],
)
def test_where_the_two_scripts_differ(gold, predicted, by_1_1, by_2_0):
    for rules, expected in {"1.1": by_1_1, "2.0": by_2_0}.items():
        scores = evaluate([gold], [predicted], rules=rules)
        assert (scores["exact"], scores["f1"]) == expected

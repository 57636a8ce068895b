import pytest

from bridge.errors import SettingsError
from squad_data.examples import Gold
from squad_data.sources import open_source
from squad_data.sources.synthetic import Synthetic
from tests.squad_data.sources.samples import read


def test_the_same_settings_give_the_same_data():
    assert read("synthetic:count=50,seed=3,unanswerable=0") == read(Synthetic(50, 3)) == read(Synthetic(80, 3))[:50]
    assert read(Synthetic(50, 3))[0].context != read(Synthetic(50, 4))[0].context
    assert open_source("synthetic:unanswerable=0").fingerprint == open_source(Synthetic(unanswerable=0)).fingerprint


@pytest.mark.parametrize(("least", "most"), [(10, 10), (20, 120), (500, 600)])
def test_lengths_hold_and_each_answer_stands_once_at_its_offset(least, most):
    rows = read(Synthetic(600, min_words=least, max_words=most))
    assert len({row.id for row in rows}) == 600
    assert len({row.question for row in rows}) > 100
    for row in rows:
        ((text, start),) = row.answers
        assert least <= len(row.context.split()) <= most
        assert row.context.index(text) == row.context.rindex(text) == start


def test_shares():
    clean = read(Synthetic(2000, unanswerable=0.3))
    damaged = read(Synthetic(2000, unanswerable=0.3, wrong_offsets=0.5))
    assert [row[:5] for row in clean] == [row[:5] for row in damaged]
    assert sum(row.gold == Gold.UNANSWERABLE for row in clean) == pytest.approx(600, abs=60)
    assert sum(one != other for one, other in zip(clean, damaged, strict=True)) == pytest.approx(700, abs=60)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("cuont=3", "did you mean 'count'"),
        ("count=many", "whole number"),
        ("count=0", "at least 1"),
        ("unanswerable=30", "from 0 to 1"),
        ("min_words=200", "max_words must be"),
    ],
)
def test_wrong_settings(settings, message):
    with pytest.raises(SettingsError, match=message):
        open_source(f"synthetic:{settings}")

from itertools import compress

import pytest

from bridge.errors import DataError, DataWarning
from bridge.ordering import draws
from bridge.reading.inputs import InputFile
from squad_data.settings import ReadOptions
from squad_data.sources import open_source
from tests import packing_support
from tests.squad_data.sources.samples import ROWS, flat, frame, lines, nested, notes, read, saved, table

tokenizer, in_private_folder = packing_support.tokenizer, packing_support.in_private_folder

MANY = [ROWS[1]._replace(id=str(number), question=f"{number}?") for number in range(200)]


def test_a_sample_is_seeded_and_the_same_however_the_data_is_saved(tmp_path):
    drawn = read(flat(MANY), sample=0.2)
    assert 25 < len(drawn) < 55 and drawn != read(flat(MANY), sample=0.2, seed=1)
    halves = [saved(tmp_path, table(flat(MANY[:77])), "a"), frame(flat(MANY[77:]))]
    assert read(saved(tmp_path, nested(MANY)), sample=0.2) == read(halves, sample=0.2) == drawn
    assert read(halves, sample=0.2, limit=5) == drawn[:5]
    assert notes(halves, sample=0.2)["not_sampled"] == len(MANY) - len(drawn)
    without_ids = [{"context": row.context, "question": row.question} for row in MANY]
    assert [row.id for row in read(without_ids, sample=0.2)] == [f"row-{row.id}" for row in drawn]
    with pytest.raises(DataError, match="draws no question"):
        read(halves, sample=1e-9)


def test_a_limit_neither_parses_nor_hashes_the_rest(tmp_path, monkeypatch):
    monkeypatch.delattr(InputFile, "digest")
    path = saved(tmp_path, lines(flat(MANY)) + "not JSON")
    assert read(path, limit=3) == MANY[:3]
    assert notes(path, limit=3)["up_to_limit"] == 3
    other = saved(tmp_path, lines(flat(MANY[1:])), "other")
    cases = [(path, 3), (path, 4), (other, 3)]
    assert len({open_source(name, ReadOptions(limit=limit)).fingerprint for name, limit in cases}) == len(cases)
    assert "up_to_limit" not in notes(other, limit=1000)


def test_a_limit_does_not_hide_a_misspelled_column():
    with pytest.warns(DataWarning, match="no record up to the limit has 'anser'"):
        read(flat(MANY), limit=3, columns={"answer_text": "anser"})


@pytest.mark.parametrize("template", [["squad"], ["text", "--column", "text=question"]])
def test_pack_draws_the_same_sample_and_stops_early(template, cli, tokenizer, tmp_path):
    path = saved(tmp_path, lines(flat(MANY)) + "not JSON")
    options = ["--tokenizer", tokenizer, "--seq-length", 512, "--planner", "in-order", "--out", "out"]
    result = cli("pack", path, "--template", *template, *options, "--sample", 0.2, "--seed", 3, "--limit", 4)
    assert "only 4 records" in result.err and "--sample 0.2 and --limit 4" in result.err
    drawn = list(compress(MANY, draws(0.2, 3)))[:4]
    assert drawn == read(path, sample=0.2, seed=3, limit=4)
    assert all(row.question in text for row, (text, _) in zip(drawn, packing_support.texts("out"), strict=True))

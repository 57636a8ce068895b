import json
import warnings
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge import DataError, DataWarning, SettingsError
from squad_data import SquadDataModule, Synthetic
from squad_data.settings import SplitSettings
from squad_data.sources import open_source
from squad_data.sources.splitting import Split
from tests.helpers import question, tree

SOURCE = "synthetic:count=300,unanswerable=0.2,wrong_offsets=0.1"


def questions(source):
    """Each question with all that belongs to it, as (id, title, context, text, gold, answers)."""
    found = []
    for shard in open_source(source).shards():
        answers, bounds = (
            list(zip(shard.answer_texts, shard.answer_starts.tolist(), strict=True)),
            shard.answer_offsets,
        )
        for row, context in enumerate(shard.context_index):
            texts = shard.ids[row], shard.titles[row], shard.contexts[context], shard.questions[row]
            found.append((*texts, int(shard.gold[row]), tuple(answers[bounds[row] : bounds[row + 1]])))
    return found


def test_every_question_is_written_once_and_the_seed_decides_where(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("squad_data.sources.sharding.SHARD_QUESTIONS", 7)
    told = cli("split", SOURCE, "--out", tmp_path / "a", "--validation", 0.2, "--test", 0.1, "--json").json
    sides = {name: questions(tmp_path / "a" / f"{name}.json") for name in ("train", "validation", "test")}
    assert [len(side) for side in sides.values()] == [told[name]["questions"] for name in sides]
    assert [len(side) for side in sides.values()] == pytest.approx([210, 60, 30], abs=2)
    assert sorted(row for side in sides.values() for row in side) == sorted(questions(SOURCE))

    cli("split", SOURCE, "--out", tmp_path / "b", "--validation", 0.2, "--test", 0.1)
    assert tree(tmp_path / "a") == tree(tmp_path / "b")
    assert "--overwrite" in cli("split", SOURCE, "--out", tmp_path / "b", status=1).err
    again = cli("split", SOURCE, "--out", tmp_path / "b", "--validation", 0.2, "--overwrite")
    assert "test.json is not from this split" in again.err
    assert questions(tmp_path / "b/validation.json") == sides["validation"]
    cli("split", SOURCE, "--out", tmp_path / "c", "--validation", 0.2, "--seed", 1)
    assert questions(tmp_path / "c/validation.json") != sides["validation"]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 25), st.integers(0, 12), st.booleans()), min_size=8, max_size=30),
    st.sampled_from(["context", "title"]),
    st.floats(0.01, 0.8),
)
def test_no_context_or_title_is_on_two_sides_in_any_file_order(drawn, by, share):
    rows = [
        question(f"TEXT  {context}" if shouted else f"text {context}", id=str(number)) | {"title": f"T{title}"}
        for number, (context, title, shouted) in enumerate(drawn)
    ]
    rows += [question(f"lone {name}", id=name) | {"title": name} for name in "ab"]

    def sides(rows):
        split = Split(open_source(rows), SplitSettings(share, 0.1, by))
        return [sorted(questions(split.side(name))) for name in split.names]

    found = sides(rows)
    assert all(found)
    assert Counter(row[0] for side in found for row in side) == Counter(row["id"] for row in rows)
    assert found == sides(rows[::-1])
    kept_whole = [{row[2].split()[1] for row in side} | {row[1] for row in side if by == "title"} for side in found]
    assert sum(map(len, kept_whole)) == len(set().union(*kept_whole))


def test_one_large_context_does_not_swell_the_validation_share():
    rows = [question("large", id=f"a{n}") for n in range(50)] + [question(f"c{n}", id=f"b{n}") for n in range(50)]
    for seed in range(20):
        assert Split(open_source(rows), SplitSettings(0.1, seed=seed)).assignment.questions("validation") == 10


def test_what_cannot_be_split_is_refused_and_skipped_records_are_shown(cli, tmp_path):
    data, out = tmp_path / "train.json", tmp_path / "out"
    data.write_text(json.dumps([question("One text.", id="a"), question("one  text.", id="b")]))
    assert "1 context" in cli("split", data, "--out", out, status=1).err
    assert "no titles" in cli("split", data, "--out", out, "--by", "title", status=1).err
    assert "such as 0.1" in cli("split", data, "--out", out, "--validation", 10, status=2).err
    assert "none to train on" in cli("split", data, "--out", out, "--validation", 0.5, "--test", 0.5, status=2).err
    assert "also an input" in cli("split", data, "--out", tmp_path, "--overwrite", status=2).err
    assert not out.exists()
    data.write_text(json.dumps([question("One.", id="a"), question("Two.", id="b"), {"context": "Three."}]))
    assert "skipped" in cli("split", data, "--out", out, "--on-error", "skip").out


@pytest.mark.filterwarnings("ignore::bridge.DataWarning")
@pytest.mark.parametrize("by", ["context", "title"])
def test_the_modules_sides_are_what_split_writes(cli, tmp_path, by):
    # Sorted by question, so that each context recurs at a distance.
    rows = [
        question(context, *[text for text, _ in answers], text=asked, id=key) | {"title": title}
        for key, title, context, asked, _, answers in sorted(questions(SOURCE), key=lambda row: row[3])
    ]
    (data := tmp_path / "data.json").write_text(json.dumps(rows))
    cli("split", data, "--out", tmp_path, "--validation", 0.2, "--seed", 3, "--by", by)
    held_out = SquadDataModule(data, validation_share=0.2, split_by=by, seed=3)
    written = SquadDataModule(tmp_path / "train.json", tmp_path / "validation.json", seed=3)
    np.testing.assert_equal(held_out.predict_stream().arrays(), written.predict_stream().arrays())
    np.testing.assert_equal(held_out.train_stream().arrays(), written.train_stream().arrays())
    logits = np.random.default_rng(0).normal(size=(2, written.account("validation").rows, 384))
    assert held_out.answers(*logits) == written.answers(*logits)


def test_a_side_knows_its_files_and_its_answers_without_text(tmp_path):
    paths = [tmp_path / "spans.json", tmp_path / "texts.json"]
    for path, answer in zip(paths, ({"answer_start": 0, "end": 4}, {"answer_start": 0, "text": "Text"}), strict=True):
        rows = [question(f"Text {n} of {path.name}", "Text", id=path.stem) | {"answers": [answer]} for n in range(9)]
        path.write_text(json.dumps(rows))
    side = Split(open_source(paths[::-1]), SplitSettings(0.5)).side("validation")
    (shard,) = side.shards()
    assert list(shard.textless) == [at for at, key in enumerate(shard.ids) if key == "spans"] != []
    assert [file.questions for file in side.file_counts] == [shard.ids.count("texts"), shard.ids.count("spans")]


def test_the_module_refuses_a_share_that_it_cannot_use():
    for wrong in ({"validation": SOURCE, "validation_share": 0.1}, {"split_by": "title"}, {"validation_share": 1}):
        with pytest.raises(SettingsError):
            SquadDataModule(SOURCE, **wrong)
    with pytest.raises(DataError, match="too few"):
        SquadDataModule([question("One.")], validation_share=0.5).account()


@pytest.mark.filterwarnings("ignore:.*windows hold no answer")
def test_a_module_warns_of_contexts_on_both_sides():
    dm = SquadDataModule(
        [question("Paris is big."), question("Oslo.")], [question("PARIS  is big."), question("Bern.")]
    )
    dm.account("train")
    with pytest.warns(DataWarning, match="also has 1 of the 2 validation contexts"):
        dm.account("validation")
    apart = SquadDataModule(Synthetic(20), Synthetic(20, seed=1))
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        assert apart.account("train").questions == apart.account("validation").questions

import json

from squad_data.sources.synthetic import Synthetic
from tests.squad_data.sources.samples import read


def test_the_defaults_are_those_of_the_synthetic_source(cli, tmp_path):
    assert "1,000 questions" in cli("synth", "--out", tmp_path / "new" / "a.json").out
    assert read(tmp_path / "new" / "a.json") == read("synthetic")


def test_every_setting_reaches_the_file(cli, tmp_path):
    settings = "--count 40 --seed 2 --min-words 30 --max-words 40 --unanswerable 0.3 --wrong-offsets 0.5"
    cli("synth", "--out", tmp_path / "a.json", *settings.split())
    assert json.loads((tmp_path / "a.json").read_bytes())["version"] == "v2.0"
    assert read(tmp_path / "a.json") == read(Synthetic(40, 2, 30, 40, 0.3, 0.5))


def test_bad_settings_write_nothing(cli, tmp_path):
    assert "max_words" in cli("synth", "--out", tmp_path / "a.json", "--min-words", 500, status=2).err
    assert not list(tmp_path.iterdir())


def test_a_folder_is_no_target(cli, tmp_path):
    assert "cannot write" in cli("synth", "--out", tmp_path, status=1).err


def test_a_name_that_promises_another_format_warns(cli, tmp_path):
    assert "is written as SQuAD JSON" in cli("synth", "--count", 2, "--out", tmp_path / "a.csv").err
    assert "is written as SQuAD JSON" in cli("audit", "synthetic:count=2", "--fix", tmp_path / "b.xlsx").err

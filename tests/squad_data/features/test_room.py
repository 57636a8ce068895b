"""Windows always move on by a sensible step, under settings that never depend on the data."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import SettingsError
from squad_data import SquadDataModule
from squad_data.features.preprocessing import Choices
from squad_data.settings import FeatureSettings
from tests.helpers import question, squad_file

SHORT, LONG = ([question("word " * 200, "word", "why " * words)] for words in (5, 40))


def test_a_short_max_length_works_alone_and_the_report_has_the_stride(cli, tmp_path):
    data = squad_file(tmp_path / "data.json", LONG)
    assert ["stride", "30"] in map(str.split, cli("prepare", data, "--max-length", 128).out.splitlines())
    alone = cli("prepare", data, "--max-length", 128, "--json")
    assert (
        alone.json
        == cli("prepare", data, "--max-length", 128, "--stride", 30, "--max-question-length", 64, "--json").json
    )
    assert "leave out --stride" in cli("prepare", data, "--max-length", 128, "--stride", 128, status=2).err


@pytest.mark.parametrize("length", [144, 160, 168])
def test_a_long_question_does_not_change_the_windows_of_another(length):
    alone, beside = (
        SquadDataModule(validation=data, max_length=length).predict_rows() for data in (SHORT, SHORT + LONG)
    )
    assert len(alone) <= 3
    assert all((row["input_ids"] == beside[at]["input_ids"]).all() for at, row in enumerate(alone))


@pytest.mark.filterwarnings("ignore:.*windows hold no answer")
def test_only_what_the_user_left_alone_shrinks():
    def chosen(**options):
        dm = SquadDataModule(SHORT, max_length=64, **options)
        dm.account()
        return dm.settings.stride, dm.settings.max_question_length

    assert chosen() == (14, 32)
    assert chosen(stride=25) == (25, 23)
    assert chosen(max_question_length=41) == (9, 41)
    assert chosen(max_question_length=41, stride=19) == (19, 41)
    for hopeless in ({"stride": 40}, {"max_question_length": 41, "stride": 20}):
        with pytest.raises(SettingsError, match="a row of 64 tokens"):
            chosen(**hopeless)


@given(st.integers(8, 511), st.integers(1, 64))
def test_default_windows_move_on_by_at_least_the_stride_and_further_in_longer_rows(length, question_length):
    def step(length):
        settings = Choices(max_length=length).resolve().settings
        moved = length - 4 - min(question_length, settings.max_question_length) - settings.stride
        assert moved >= max(settings.stride, 1)
        assert (settings == FeatureSettings(length)) == (length >= 324)
        return moved

    assert step(length) <= step(length + 1) + 1

import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import DataWarning, SettingsError
from squad_data import SquadDataModule
from squad_data.features.windows import check_room, shrunk
from squad_data.settings import FeatureSettings
from tests.helpers import question, squad_file

SHORT, LONG = ([question("word " * 200, "word", "why " * words)] for words in (5, 40))


def test_a_short_max_length_works_alone_and_says_what_it_chose(cli, tmp_path):
    data = squad_file(tmp_path / "data.json", LONG)
    alone = cli("prepare", data, "--max-length", 128, "--json")
    assert "using --stride 30" in alone.err
    assert alone.json == cli("prepare", data, "--max-length", 128, "--stride", 30, "--json").json
    assert "use --stride 30" in cli("prepare", data, "--max-length", 128, "--stride", 128, status=2).err
    assert "using --stride 30" in cli("audit", data, "--max-length", 128).err
    assert "using --stride 30" in cli("export", data, "--max-length", 128, "--out", tmp_path / "out").err


def test_defaults_that_fit_the_data_keep_their_cache_entry():
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        keys = {
            SquadDataModule(SHORT, max_length=160, **spelled)._features("train").key
            for spelled in ({}, {"stride": 128, "max_question_length": 64})
        }
    assert len(keys) == 1
    dm = SquadDataModule(LONG, max_length=160)
    with pytest.warns(DataWarning, match="using `stride=46`$"):
        assert dm.preprocessing.settings == dm.settings == FeatureSettings(160, 46)


@pytest.mark.filterwarnings("ignore::bridge.DataWarning")
def test_only_what_the_user_left_alone_shrinks():
    def chosen(**options):
        settings = SquadDataModule(LONG, max_length=64, **options).preprocessing.settings
        return settings.stride, settings.max_question_length

    assert chosen() == (14, 32)
    assert chosen(stride=25) == (25, 24)
    assert chosen(max_question_length=41) == (10, 41)
    for hopeless in ({"stride": 55}, {"max_question_length": 64, "stride": 25}):
        with pytest.raises(SettingsError, match="a row of 64 tokens"):
            chosen(**hopeless)


@given(st.integers(6, 512), st.integers(2, 4))
def test_shrunk_settings_fit_the_longest_question(length, special_count):
    settings = shrunk(FeatureSettings(length), special_count)
    check_room(settings, special_count, settings.max_question_length)
    assert (settings == FeatureSettings(length)) == (length > 192 + special_count)

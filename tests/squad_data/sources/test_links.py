"""Each real file is read once, whatever links lead to it."""

from pathlib import Path

import pytest

from bridge.errors import DataWarning
from bridge.reading.paths import expand
from bridge.record_files.files import input_files
from tests import packing_support

from .samples import ROWS, flat, read, saved

tokenizer, in_private_folder = packing_support.tokenizer, packing_support.in_private_folder
pytestmark = pytest.mark.filterwarnings("ignore:left out")


def folder_with(links):
    Path("data/v2").mkdir(parents=True)
    saved(Path("data/v2"), flat(), "qa.json")
    saved(Path(), flat(), "outside.json")
    for name, target in links.items():
        Path("data", name).parent.mkdir(exist_ok=True)
        Path("data", name).symlink_to(target)


LINKS = [
    {"latest": "v2"},
    {"latest.json": "v2/qa.json"},
    {"all/one.json": "../v2/qa.json"},
    {"here": ".", "again": ".", "v2/up": "..", "out": ".."},
    {"a/b": "../b", "b/a": "../a", "a/c": "../v2", "b/c": "../v2"},
]


@pytest.mark.parametrize("links", LINKS)
@pytest.mark.parametrize("name", ["data", "data/*", "data/**", "data/**/*.json", "d*/**/**/*.json"])
def test_a_folder_or_pattern_gives_each_question_once(links, name):
    folder_with(links)
    assert read(name) == ROWS


def test_a_pattern_that_the_shell_expanded_does_too():
    folder_with({"latest": "v2"})
    with pytest.warns(DataWarning, match="left out 1 path to what is read under another name, such as data/latest"):
        assert read(["data/v2", "data/latest"]) == ROWS
    assert expand("data/*/*.json") == [Path("data/v2/qa.json")]


@pytest.mark.parametrize("links", [{"dev": "test"}, {"dev.json": "test/qa.json"}])
def test_a_link_may_name_a_split(links):
    folder_with(links)
    Path("data/v2").rename("data/test")
    assert read("data", split="dev") == read("data", split="test") == read("data", split="all") == ROWS


@pytest.mark.parametrize("place", ["data/.store", "elsewhere"])
def test_a_link_is_followed_to_what_would_not_be_read_otherwise(place):
    folder_with({"latest": Path(place).absolute()})
    Path("data/v2").rename(place)
    assert read("data") == read("data/**/*.json") == ROWS


@pytest.mark.parametrize("names", [["data"], ["data/latest", "data/v2"], ["data/*"], ["data/**/*.json"]])
def test_pack_reads_each_sample_once(names, cli, tokenizer):
    folder_with({"latest": "v2", "here": ".", "again": ".", "all/one.json": "../v2/qa.json"})
    options = ["--template", "text", "--column", "text=question", "--tokenizer", tokenizer, "--seq-length", 256]
    assert cli("pack", *names, *options, "--out", "out", "--json").json["packed_samples"] == len(ROWS)


@pytest.mark.parametrize("name", ["data/v2", "data/**/*.tfrecord"])
def test_record_files_are_read_once(name):
    folder_with({"here": ".", "again": ".", "v2/latest.tfrecord": "part.tfrecord"})
    saved(Path("data/v2"), b"", "part.tfrecord")
    assert [file.path.name for file in input_files(name)] == ["part.tfrecord"]

import json
import os
import subprocess
import sys
import tracemalloc

import pytest

from bridge.errors import DataError
from squad_data.settings import ReadOptions
from squad_data.sources import json_cursor, open_source, sharding
from tests.squad_data.sources.samples import ROWS, flat, frame, gzipped, lines, nested, read, saved, table


def test_the_fingerprint_follows_content_and_options_only(tmp_path):
    first, copy = saved(tmp_path, nested(), "a"), saved(tmp_path, nested(), "b")
    assert open_source(first).fingerprint == open_source([str(copy)]).fingerprint
    assert open_source(flat()).fingerprint == open_source(frame()).fingerprint
    different = [
        open_source(first),
        open_source([first, copy]),
        open_source(saved(tmp_path, nested(ROWS[1:]), "c")),
        open_source(first, ReadOptions(on_error="skip")),
        open_source(first, ReadOptions(columns={"title": "id"})),
        open_source(flat()),
        open_source(flat()[::-1]),
        open_source("synthetic"),
        open_source("synthetic:seed=1"),
    ]
    assert len({source.fingerprint for source in different}) == len(different)


def test_a_fingerprint_parses_nothing_and_imports_nothing_heavy(tmp_path):
    code = (
        "import sys; from squad_data.sources import open_source; open_source(sys.argv[1]).fingerprint;"
        "assert not {'pyarrow', 'pandas', 'datasets', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, saved(tmp_path, b"PAR1 and not Parquet")], check=True)


def test_each_shard_holds_its_distinct_contexts_once(monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_QUESTIONS", 4)
    first, second = open_source(flat([ROWS[at] for at in (0, 3, 1, 4, 5, 2)])).shards()
    assert (first.contexts, first.context_index.tolist()) == ([ROWS[0].context, ROWS[3].context], [0, 1, 0, 1])
    assert (second.contexts, second.context_index.tolist()) == ([ROWS[3].context, ROWS[0].context], [0, 1])


@pytest.mark.parametrize("change", [lambda text: text.replace("1990", "1991"), lambda text: text[:-9]])
def test_a_file_that_changes_is_refused(change, tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_QUESTIONS", 2)
    path = saved(tmp_path, nested())
    source = open_source(path)
    assert source.fingerprint
    shards = source.shards()
    next(shards)
    path.write_text(change(path.read_text()))
    for reading in (shards, source.shards()):
        with pytest.raises(DataError, match="changed while in use"):
            list(reading)


def test_a_touched_file_is_still_read(tmp_path):
    source = open_source(path := saved(tmp_path, nested()))
    assert source.fingerprint
    os.utime(path, (1, 1))
    assert read(source) == ROWS


@pytest.mark.parametrize("change", [list.reverse, list.pop, list.clear])
def test_a_list_that_changes_is_refused(change):
    source = open_source(records := flat())
    assert source.fingerprint
    change(records)
    with pytest.raises(DataError, match=r"other questions when read again|no questions"):
        read(source)


@pytest.mark.parametrize(
    "save",
    [
        lambda rows: json.dumps(nested(rows)),
        lambda rows: gzipped(json.dumps(nested(rows), sort_keys=True)),
        lambda rows: lines(flat(rows)),
        lambda rows: table(flat(rows)),
        lambda rows: frame(flat(rows)).to_json(),
    ],
    ids=["one giant article", "title last, gzip", "lines", "csv", "by column"],
)
def test_memory_does_not_grow_with_the_file(save, tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_CHARACTERS", 50_000)
    monkeypatch.setattr(json_cursor, "BLOCK_CHARACTERS", 20_000)
    rows = [ROWS[1]._replace(context=f"{number} {'word ' * 2000}") for number in range(1000)]
    source = open_source(saved(tmp_path, save(rows)))
    tracemalloc.start()
    try:
        count = sum(shard.titles.count("Mill") for shard in source.shards())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == len(rows)
    assert peak < 3_000_000  # The contexts alone are 10 million bytes.

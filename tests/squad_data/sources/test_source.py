import json
import os
import random
import subprocess
import sys
import tracemalloc
from contextlib import nullcontext
from itertools import accumulate

import pytest

from bridge import progress
from bridge.errors import DataError
from bridge.reading import arrow_files, json_cursor
from bridge.reading.inputs import InputFile
from bridge.reading.parts import parts_of
from squad_data.settings import ReadOptions
from squad_data.sources import open_source, sharding
from squad_data.sources.dialects import fields_for
from tests.squad_data.sources.samples import (
    ROWS,
    arrow,
    flat,
    frame,
    gzipped,
    lines,
    nested,
    read,
    saved,
    table,
    zipped,
)


def test_the_fingerprint_follows_content_and_options_only(tmp_path):
    first, copy = saved(tmp_path, nested(), "a"), saved(tmp_path, nested(), "b")
    assert open_source(first).fingerprint == open_source([str(copy)]).fingerprint
    assert open_source(flat()).fingerprint == open_source(frame()).fingerprint
    assert open_source(first).fingerprint == open_source(first, ReadOptions(seed=1)).fingerprint
    different = [
        open_source(first),
        open_source([first, copy]),
        open_source(saved(tmp_path, nested(ROWS[1:]), "c")),
        open_source(first, ReadOptions(on_error="skip")),
        open_source(first, ReadOptions(columns={"title": "id"})),
        *(open_source(first, ReadOptions(**{name: "utf-8"})) for name in ("sheet", "encoding", "no_answer_text")),
        open_source(first, ReadOptions(blank_answer="unlabelled")),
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
def test_a_list_stays_as_it_was_hashed_and_other_rows_that_change_are_refused(change):
    class Rows:
        def __iter__(self):
            return iter(records)

    source, held = open_source(Rows()), open_source(records := flat())
    assert source.fingerprint == held.fingerprint
    change(records)
    assert read(held) == read(flat())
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


@pytest.mark.parametrize(
    "save",
    [lambda rows: frame(rows).to_parquet(), lambda rows: arrow(rows, as_dictionary=True, rows=1000)],
    ids=["parquet", "arrow dictionary"],
)
def test_rows_that_repeat_a_long_context_are_read_a_few_at_a_time(save, tmp_path):
    rows = [{"context": random.Random(0).randbytes(50_000).hex(), "question": "?"}] * 300
    [part] = parts_of(InputFile.of(saved(tmp_path, save(rows))))
    next(part.records(fields_for({})))
    tracemalloc.start()
    try:
        count = sum(1 for _ in part.records(fields_for({})))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == len(rows)
    assert peak < 4_000_000  # The contexts are 30 million bytes.


def _long_rows():
    return [{"id": "q", "context": random.Random(at).randbytes(2000).hex(), "question": "?"} for at in range(400)]


@pytest.mark.parametrize(
    "save",
    [
        lambda rows: [json.dumps({"data": rows})],
        lambda rows: [table(rows[:100], delimiter="\t"), gzipped(lines(rows[100:]))],
        lambda rows: [zipped({"2.json": lines(rows[100:]), "1.json": lines(rows[:100])})],
        lambda rows: [frame(rows).to_parquet(row_group_size=20)],
        lambda rows: [arrow(rows, "stream", compression=None, rows=40)],
    ],
)
def test_progress_keeps_pace_with_the_questions(save, tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "SHARD_QUESTIONS", 100)
    monkeypatch.setattr(json_cursor, "BLOCK_CHARACTERS", 10_000)
    monkeypatch.setattr(arrow_files, "BATCH_ROWS", 10)
    source = open_source([saved(tmp_path, content, str(at)) for at, content in enumerate(save(_long_rows()))])
    (total, unit), amounts = source.extent, []
    list(source.shards(amounts.append))
    assert (sum(amounts), unit) == (total, "kB")
    assert [done / total for done in accumulate(amounts)] == pytest.approx([0.25, 0.5, 0.75, 1], abs=0.2)


@pytest.mark.parametrize("command", ["prepare", "audit"])
def test_a_command_fills_its_bar(command, cli, tmp_path, monkeypatch):
    bars = {}

    def task(name, total, unit):
        bars[name] = total, unit, []
        return nullcontext(bars[name][2].append)

    monkeypatch.setattr(progress, "task", task)
    monkeypatch.setenv("SQUAD_DATA_CACHE", str(tmp_path))
    assert "Read 1 question from" in cli(command, "synthetic:count=1").out
    assert bars["Preparing"] == (1, "questions", [1])

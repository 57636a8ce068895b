import json
import random
from contextlib import suppress

import pytest

from bridge.errors import BridgeError, DataError
from bridge.reading import json_cursor, limits
from tests.squad_data.sources.samples import (
    FORMS,
    arrow,
    flat,
    frame,
    gzipped,
    has_titles_and_other_sheets,
    lines,
    read,
    saved,
    table,
    zipped,
)

LONG = [{"context": "x" * 5000, "question": "q"}]


@pytest.mark.parametrize(
    "content", [json.dumps(LONG), lines(flat() + LONG), table(LONG), 'context,question\n"' + "\n" * 5000]
)
def test_a_record_has_a_size_limit(content, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_CHARACTERS", 1000)
    monkeypatch.setattr(json_cursor, "BLOCK_CHARACTERS", 100)
    with pytest.raises(DataError, match="over the limit of 1,000 characters"):
        read(saved(tmp_path, content))


@pytest.mark.parametrize(
    "content",
    ["[" * 100_000, '{"data":' * 100_000, '{"data":[' * 100_000, '{"data":' * 100 + "[]" + "}" * 100],
    ids=range(4),
)
def test_nesting_has_a_limit(content, tmp_path):
    with pytest.raises(DataError, match="nested"):
        read(saved(tmp_path, content))


@pytest.mark.parametrize(
    "pack",
    [
        gzipped,
        lambda text: zipped({"a.json": text}),
        lambda text: zipped({"a.json.gz": gzipped(text)}),
        lambda text: frame([{"context": text, "question": "q"}]).to_parquet(compression="zstd"),
        lambda text: arrow([*flat(), {**flat()[0], "context": text}]),
        lambda text: arrow([*flat(), {**flat()[0], "context": text}], "stream"),
        lambda text: arrow([{"context": text, "question": "q"}], as_dictionary=True),
        lambda text: arrow([{"context": text, "question": "q"}], "stream", as_dictionary=True),
        lambda text: gzipped(arrow([{"context": text, "question": "q"}], compression="lz4")),
    ],
)
def test_expansion_has_a_limit(pack, tmp_path, monkeypatch):
    monkeypatch.setattr("bridge.reading.limits.EXPANSION_ALLOWANCE_BYTES", 1000)
    with pytest.raises(DataError, match="expands to over 200 times"):
        read(saved(tmp_path, pack("[" + " " * 3_000_000 + "]")))


def test_an_arrow_stream_that_claims_a_huge_body_is_refused(tmp_path):
    import pyarrow as pa

    content = arrow(kind="stream", compression=None)
    size = list(pa.ipc.MessageReader.open_stream(content))[1].body.size
    assert size.to_bytes(8, "little") in content
    with pytest.raises(DataError, match="cut or damaged"):
        read(saved(tmp_path, content.replace(size.to_bytes(8, "little"), (1 << 50).to_bytes(8, "little"), 1)))


def test_an_archive_has_a_limit_on_members(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARCHIVE_MEMBERS", 1)
    with pytest.raises(DataError, match="over 1 files"):
        read(saved(tmp_path, zipped({"a.json": "[]", "b.json": "[]"})))


PIECES = [
    *(bytes([byte]) for byte in b"[]{}\",:'\\\n\t\0\xff-"),
    b"null",
    b"1e999",
    b"9" * 5000,
    b'"data":',
    b"[]",
    b"{}",
]


def damaged(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        at, size = chance.randrange(len(content)), chance.choice([0, 1, 1, 1, 8, 40])
        other = chance.randrange(len(content))
        content[at : at + size] = chance.choice([chance.choice(PIECES), chance.randbytes(size), content[other:][:size]])
    return bytes(content)


@has_titles_and_other_sheets
@pytest.mark.parametrize("form", FORMS)
def test_damaged_files_give_a_result_or_our_error(form, tmp_path, rounds=40):
    content, chance, refused = FORMS[form](), random.Random(form), 0
    for _ in range(rounds):
        path = saved(tmp_path, damaged(content.encode() if isinstance(content, str) else content, chance))
        try:
            read(path)
        except BridgeError as error:
            assert str(error).startswith(str(path))
            refused += 1
            with suppress(BridgeError):
                read(path, on_error="skip")
    assert refused


KEYS = (
    *("context", "question", "id", "title", "answers", "answer", "text", "answer_start", "start", "end", "qas", "data"),
    *("paragraphs", "is_impossible", "detected_answers", "char_spans", "annotations", "result", "value", "columns"),
)


def anything(chance, depth=0):
    kind = chance.randrange(4 if depth < 5 else 1)
    if kind == 0:
        return chance.choice([None, True, 0, 3, -1, 10**400, 1.5, float("inf"), "", "a b", "[1]", "[{", "['a']", "7"])
    if kind == 1:
        return [anything(chance, depth + 1) for _ in range(chance.randrange(3))]
    return {key: anything(chance, depth + 1) for key in chance.sample(KEYS, chance.randrange(5))}


def test_any_shape_gives_a_result_or_our_error(tmp_path, rounds=600):
    chance, results = random.Random(0), 0
    for _ in range(rounds):
        record = {"context": "a b 3", "question": "q"} | {key: anything(chance) for key in chance.sample(KEYS, 2)}
        for source in (record, saved(tmp_path, chance.choice([record, anything(chance)]))):
            with suppress(BridgeError):
                results += len(read(source))
    assert results

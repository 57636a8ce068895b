"""One small, awkward data set, and the many ways in which people save it."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
from collections import Counter, namedtuple
from itertools import groupby

import pytest

from squad_data.examples import Gold
from squad_data.notes import COLUMN_NOTES
from squad_data.settings import ReadOptions
from squad_data.sources import open_source

Row = namedtuple("Row", "id title context question gold answers")

FIRST = ' The mill, "Old Grey", said NA;\r\nthen\tnull | 2.50 \\ it\'s\rdone\n\n😀 \u2028 '
SECOND = "[citation needed] 北京 is far.\xa0 None came in 1990."


def _row(identifier, title, context, question, *texts):
    gold = Gold.ANSWERABLE if texts else Gold.UNANSWERABLE
    return Row(identifier, title, context, question, gold, [(text, context.index(text)) for text in texts])


ROWS = [
    _row("007", "Mill", FIRST, "Who was absent?"),
    _row("008", "Mill", FIRST, " What was said? ", "NA"),
    _row("1e3", "Mill", FIRST, '"Which" mill?', '"Old Grey"', "it's\rdone", "null"),
    _row("a", "Città", SECOND, "哪里?", "北京"),
    _row("a", "Città", SECOND, "What is needed?", "[citation needed]"),
    _row("b", "Città", SECOND, "When?", "1990"),
]


def rows_of(shards):
    rows = []
    for shard in shards:
        for at in range(len(shard)):
            own = slice(*shard.answer_offsets[at : at + 2])
            answers = list(zip(shard.answer_texts[own], shard.answer_starts[own].tolist(), strict=True))
            context = shard.contexts[shard.context_index[at]]
            rows.append(Row(shard.ids[at], shard.titles[at], context, shard.questions[at], shard.gold[at], answers))
    return rows


def read(source, **options):
    return rows_of(open_source(source, ReadOptions(**options)).shards())


def notes(source, **options):
    """Give the counts by code, without those about columns."""
    source = open_source(source, ReadOptions(**options))
    list(source.shards())
    return Counter({key: count for key, count in source.note_counts.items() if not key.startswith(COLUMN_NOTES)})


def saved(folder, content, name="data"):
    """The name has no suffix: formats are told by content."""
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def objects(row):
    return [{"text": text, "answer_start": start} for text, start in row.answers]


def entry(row):
    return {"id": row.id, "question": row.question, "answers": objects(row), "is_impossible": not row.answers}


def articles(rows=ROWS):
    return [
        {
            "title": title,
            "paragraphs": [
                {"context": context, "qas": [entry(row) for row in own]}
                for context, own in groupby(group, lambda row: row.context)
            ],
        }
        for title, group in groupby(rows, lambda row: row.title)
    ]


def nested(rows=ROWS):
    return {"version": "v2.0", "data": articles(rows)}


def flat(rows=ROWS):
    return [
        {
            **{field: getattr(row, field) for field in ("id", "title", "context", "question")},
            "answers": {"text": [text for text, _ in row.answers], "answer_start": [at for _, at in row.answers]},
        }
        for row in rows
    ]


def lines(records, end="\n"):
    return "".join(json.dumps(record, ensure_ascii=False) + end for record in records)


def table(records=None, cell=json.dumps, **dialect):
    records = flat() if records is None else records
    out = io.StringIO(newline="")
    writer = csv.writer(out, **dialect)
    writer.writerow(records[0])
    writer.writerows([cell(v) if isinstance(v, dict | list) else v for v in row.values()] for row in records)
    return out.getvalue()


def zipped(members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return out.getvalue()


def workbook(merged=(), hidden=(), **sheets):
    import openpyxl

    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(out)
    return out.getvalue()


def cells():
    """Excel saves a carriage return as an escape, since XML would lose it."""
    return [[cell.replace("\r", "_x000D_") for cell in row] for row in csv.reader(io.StringIO(table(), newline=""))]


def zstd(text):
    import pyarrow as pa

    return pa.compress(text.encode(), "zstd", asbytes=True)


def frame(records=None):
    import pandas as pd

    return pd.DataFrame(flat() if records is None else records)


def normalized():
    import pandas as pd

    return pd.json_normalize(flat())


def through_parquet(data):
    """Lists come back as numpy arrays, which print in their own way."""
    import pandas as pd

    return pd.read_parquet(io.BytesIO(data.to_parquet()))


def arrow(records=None, kind="file", compression="zstd", as_dictionary=False, rows=4):
    import pyarrow as pa

    data, out = pa.Table.from_pylist(flat() if records is None else records), io.BytesIO()
    if as_dictionary:
        data = data.drop_columns("context").append_column("context", data["context"].dictionary_encode())
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with getattr(pa.ipc, f"new_{kind}")(out, data.schema, options=options) as writer:
        writer.write_table(data, max_chunksize=rows)
    return out.getvalue()


def with_objects():
    return [{**record, "answers": objects(row)} for record, row in zip(flat(), ROWS, strict=True)]


def upper_keys(value):
    if isinstance(value, dict):
        return {key.upper(): upper_keys(inner) for key, inner in value.items()}
    return [upper_keys(inner) for inner in value] if isinstance(value, list) else value


def gzipped(content):
    return gzip.compress(content.encode() if isinstance(content, str) else content, mtime=0)


FORMS = {
    "nested": lambda: json.dumps(nested()),
    "indented": lambda: json.dumps(nested(), indent=2, ensure_ascii=False).replace("\n", "\r\n"),
    "sorted keys": lambda: json.dumps(nested(), sort_keys=True, indent=0),
    "upper-case keys": lambda: json.dumps(upper_keys(nested())),
    "articles": lambda: json.dumps(articles()),
    "articles as lines": lambda: lines(articles()),
    "paragraphs": lambda: json.dumps([{"title": a["title"], **a["paragraphs"][0]} for a in articles()]),
    "single paragraphs": lambda: json.dumps({"data": [{**a, "paragraphs": a["paragraphs"][0]} for a in articles()]}),
    "documents end to end": lambda: json.dumps(nested(ROWS[:3]), indent=1) + json.dumps(nested(ROWS[3:]), indent=1),
    "flat": lambda: json.dumps(flat()),
    "flat under data": lambda: json.dumps({"info": {"by": "us"}, "data": flat(), "version": 1}),
    "flat with objects": lambda: json.dumps(with_objects()),
    "lines": lambda: lines(flat()),
    "lines with gaps": lambda: "\r\n" + lines(flat(), "\r\n\r\n"),
    "dict of lists": lambda: json.dumps(frame().to_dict("list")),
    **{
        f"pandas {orient}": lambda orient=orient: frame().to_json(orient=orient)
        for orient in ("columns", "index", "split", "records", "table")
    },
    "bom": lambda: json.dumps(nested(), ensure_ascii=False).encode("utf-8-sig"),
    "utf-16": lambda: json.dumps(nested(), ensure_ascii=False).encode("utf-16"),
    "utf-16 tsv": lambda: table(delimiter="\t").encode("utf-16"),
    "csv": table,
    "csv with bom": lambda: table(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "semicolons": lambda: "sep=;\r\n" + table(delimiter=";"),
    "pipes": lambda: table(delimiter="|"),
    "title and empty rows": lambda: "Our questions, with context\n,,,,\n\n" + table() + ",,,,\r\n\r\n",
    "joined tables": lambda: table(flat()[:2]) + "\ufeff" + table(flat()[2:]),
    "pandas csv": lambda: frame().to_csv(),
    "pandas csv of arrays": lambda: through_parquet(frame()).to_csv(),
    "pandas csv of object arrays": lambda: through_parquet(frame(with_objects())).to_csv(),
    "pandas csv of list columns": lambda: through_parquet(normalized()).to_csv(),
    "parquet": lambda: frame().to_parquet(row_group_size=2),
    "feather": lambda: arrow(compression="lz4"),
    "arrow stream": lambda: arrow(kind="stream", as_dictionary=True),
    "gzip": lambda: gzipped(json.dumps(nested(), sort_keys=True)),
    "bz2": lambda: bz2.compress(lines(flat()).encode()),
    "xz": lambda: lzma.compress(table().encode()),
    "zstd": lambda: zstd(lines(flat())),
    "workbook": lambda: workbook(About=[["Nothing here"]], Data=[["Our questions"], [], *cells()]),
    "gzip csv": lambda: gzipped(table()),
    "gzip parquet": lambda: gzipped(frame().to_parquet()),
    "zip": lambda: zipped(
        {
            "set/": "",
            "set/part-10.jsonl.gz": gzipped(lines(flat()[4:])),
            "set/part-2.csv": table(flat()[2:4]),
            "set/part-1.parquet": frame(flat()[:2]).to_parquet(),
            "__MACOSX/set/._part-2.csv": b"\0\5\26\7",
            "set/.DS_Store": b"\0\0\0\1",
            "README.md": "About",
        }
    ),
}

# Some of the forms have these on purpose. Other tests check the two warnings.
has_titles_and_other_sheets = pytest.mark.filterwarnings(
    "ignore:.* left out .* (above the header|other sheet):bridge.DataWarning"
)

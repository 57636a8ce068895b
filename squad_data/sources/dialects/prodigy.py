"""Read what the annotation tool Prodigy exports with `db-out`.

A task's `answer` is not the answer, but the annotator's verdict on the task. The answers are its `spans`. Each
session that saw a task saves a copy of it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from bridge.reading.records import object_of

from ..answers import ANSWERS_READ, AnswerReader
from ..fields import Fields
from ..values import listed, offset_of, opened, plain
from .contract import Dialect, rows_of
from .marks import Mark, read_beside_own

_VERDICTS = ("accept", "reject", "ignore")


def _has_keys(keys: Collection[Any]) -> bool:
    return "answer" in keys and ("_task_hash" in keys or "_input_hash" in keys)


def _task_of(task: Mapping[str, Any], fields: Fields) -> str | None:
    """Prodigy leaves the question out of a task's hash unless it is told otherwise, so the fields count too."""
    if not _has_keys(task) or plain(task["answer"]) not in _VERDICTS:
        return None
    found = fields.of({**task, "answer": None})
    return str([task.get("_task_hash"), sorted(found.items())])


def _read(task: Mapping[str, Any], found: dict[str, Any], reader: AnswerReader) -> None:
    if plain(task["answer"]) not in _VERDICTS:
        return
    if reader.fields.keys(tuple(task)).get("answer_text") == "answer":
        del found["answer_text"]
    copies = rows_of(task)
    accepted = [copy for copy in copies if plain(copy["answer"]) == "accept"]
    reader.notes["same_task"] += len(copies) - 1
    reader.notes["turned_down"] += len(copies) - len(accepted)
    if not accepted:
        found |= {ANSWERS_READ: None, "is_impossible": None}
    annotations = [marks for copy in accepted if (marks := _marks(copy, found)) is not None]
    read_beside_own(found, annotations, ["spans"] if accepted else [], reader)


def _marks(task: Mapping[str, Any], found: Mapping[str, Any]) -> list[Mark] | None:
    """Give None where the annotator could mark nothing."""
    spans = [object_of(span, "a span") for span in listed(opened(task.get("spans")))]
    # The offsets count in `text`, which may show more than the context, such as the question before it.
    if isinstance(shown := plain(task.get("text")), str) and plain(found.get("context", shown)) != shown:
        spans = [{**span, "text": shown[offset_of(span.get("start")) : offset_of(span.get("end"))]} for span in spans]
    marks = list(map(_mark, spans))
    if typed := plain(task.get("user_input")):
        marks.append(Mark("typed", "user_input", {"text": typed}))
    marks += [Mark("choice", "accept", {"text": str(choice)}) for choice in listed(opened(task.get("accept")))]
    # A task in which nothing was highlighted may have no `spans` at all.
    could_mark = "spans" in task or str(task.get("_view_id")).endswith("_manual")
    return marks if marks or could_mark else None


def _mark(span: Mapping[str, Any]) -> Mark:
    # Merged tasks keep a verdict on each span.
    if span.get("answer") in _VERDICTS[1:]:
        return Mark("other", "", span)
    return Mark("span", "spans", {key: span.get(key) for key in ("start", "end", "text")}, str(span.get("label") or ""))


DIALECT = Dialect({}, has_keys=_has_keys, read=_read, task=_task_of)

"""Read what the annotation tool Prodigy exports with `db-out`.

A task's `answer` is not the answer, but the annotator's verdict on the task. The answers are its `spans`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from bridge.reading.records import object_of

from ..answers import ANSWERS_READ, AnswerReader
from ..values import listed, offset_of, opened, plain
from .contract import Dialect
from .marks import Mark, read_beside_own

_VERDICTS = ("accept", "reject", "ignore")


def _read(task: Mapping[str, Any], found: dict[str, Any], reader: AnswerReader) -> None:
    if (verdict := plain(task["answer"])) not in _VERDICTS:
        return
    if reader.fields.keys(tuple(task)).get("answer_text") == "answer":
        del found["answer_text"]
    if verdict != "accept":
        reader.notes["turned_down"] += 1
        found |= {ANSWERS_READ: None, "is_impossible": None}
        read_beside_own(found, [], [], reader)
        return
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
    read_beside_own(found, [marks] if marks or could_mark else [], ["spans"], reader)


def _mark(span: Mapping[str, Any]) -> Mark:
    # Merged tasks keep a verdict on each span.
    if span.get("answer") in _VERDICTS[1:]:
        return Mark("other", "", span)
    return Mark("span", "spans", {key: span.get(key) for key in ("start", "end", "text")}, str(span.get("label") or ""))


DIALECT = Dialect(
    {}, has_keys=lambda keys: "answer" in keys and ("_task_hash" in keys or "_input_hash" in keys), read=_read
)

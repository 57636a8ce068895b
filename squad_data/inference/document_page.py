"""The page of `predict --questions`: documents against questions, with the evidence for each answer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from bridge.storage.atomic import atomic_file

from ..display import render
from ..sources.documents import DocumentQuestions
from .answer_table import ShardAnswer

# A browser is slow to lay out more cells than this.
_MOST_CELLS = 5000


def write_document_page(
    path: Path, source: DocumentQuestions, ids: Sequence[str], answers: Iterable[ShardAnswer], model: str
) -> None:
    """Write the first documents' answers. `ids` has the source's id for each of the `answers`."""
    rows: dict[str, dict[int, ShardAnswer]] = {}
    documents, most = set(), max(_MOST_CELLS // len(source.questions), 1)
    for key, answer in zip(ids, answers, strict=True):
        document, question = source.pair_of(key)
        documents.add(document)
        if len(documents) <= most:
            rows.setdefault(document, {})[question] = answer
    template = Path(__file__).with_name("document_page.html.jinja")
    page = render(template, model=model, questions=source.questions, rows=rows, documents=len(documents))
    with atomic_file(path) as file:
        file.write(page.encode())

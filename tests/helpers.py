"""What many tests share: tokenizer names, small SQuAD files, and a perfect model."""

import ast
import gc
import json
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np

CHECKOUT = Path(__file__).resolve().parent.parent
PROGRAM = [sys.executable, str(CHECKOUT / "cli.py")]

BERT = "google-bert/bert-base-uncased"
DISTILBERT = "distilbert/distilbert-base-cased-distilled-squad"
MULTILINGUAL = "google-bert/bert-base-multilingual-cased"
ROBERTA = "FacebookAI/roberta-base"
XLMR = "FacebookAI/xlm-roberta-base"
DEBERTA = "cross-encoder/nli-deberta-v3-xsmall"
GPT2 = "openai-community/gpt2"
SMALL = ["--max-length", "64", "--stride", "16", "--batch-size", "4"]


def question(context, answer=None, text="What?", id="q", start=None):
    """A flat row. An `answer` of None is unanswerable."""
    answers = (
        [] if answer is None else [{"text": answer, "answer_start": context.find(answer) if start is None else start}]
    )
    return {"id": id, "context": context, "question": text, "answers": answers, "is_impossible": answer is None}


def squad_file(path, rows):
    paragraphs = [
        {"context": row["context"], "qas": [{k: v for k, v in row.items() if k != "context"}]} for row in rows
    ]
    path.write_text(json.dumps({"version": "v2.0", "data": [{"title": "T", "paragraphs": paragraphs}]}))
    return path


def tree(folder):
    """Every file's bytes, by its path inside the folder."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def perfect_logits(labels, length):
    """`(rows, length)` logits that peak at each label, whether a row has one or several."""
    logits = np.random.default_rng(0).normal(size=(len(labels), length + 1)).astype(np.float32) / 10
    np.put_along_axis(logits, labels.reshape(len(labels), -1), 9.0, axis=1)
    return np.ascontiguousarray(logits[:, :length])


@contextmanager
def interrupted_ast():
    """Does at every garbage collection what another thread may do at one, which fails `ast.parse` on Python 3.11."""
    threshold = gc.get_threshold()
    gc.callbacks.append(lambda phase, info: ast.parse("0"))
    gc.set_threshold(1, 10**9, 10**9)
    try:
        yield
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.pop()

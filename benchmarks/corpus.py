"""The benchmarks' questions: the user's own copies of public files, or else synthetic ones, grown to any size."""

from __future__ import annotations

import json
import re
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import SQUAD_DATA, Bench, measure

Paragraph = dict[str, Any]

_WORD = re.compile(r"[A-Za-z]{5,}")


@dataclass(frozen=True)
class PublicFile:
    title: str
    names: tuple[str, ...]
    """The names that a copy may have."""
    place: str
    words: tuple[int, int]
    """The shortest and the longest context of its synthetic stand-in."""


XQUAD = PublicFile("XQuAD", ("xquad.en.json",), "github.com/google-deepmind/xquad", (40, 200))
SQUAD = PublicFile(
    "SQuAD 2.0", ("squad2_dev_half.json", "dev-v2.0.json"), "rajpurkar.github.io/SQuAD-explorer", (40, 200)
)
COVID = PublicFile("COVID-QA", ("covidqa.json", "COVID-QA.json"), "github.com/deepset-ai/COVID-QA", (1500, 5000))
CMRC = PublicFile("CMRC 2018", ("cmrc2018_dev.json",), "github.com/ymcui/cmrc2018", (200, 400))
PUBLIC_FILES = XQUAD, SQUAD, COVID, CMRC


def paragraphs_of(bench: Bench, file: PublicFile) -> tuple[str, list[Paragraph]]:
    """Give a name for the data, and its paragraphs with their answerable questions."""
    title, copies = file.title, [bench.data / name for name in file.names] if bench.data else []
    if not (path := next(filter(Path.exists, copies), None)):
        title, path = "synthetic data", bench.folder / f"synthetic-{file.names[0]}"
        lengths = ["--min-words", file.words[0], "--max-words", file.words[1]]
        measure([*SQUAD_DATA, "synth", "--count", 1200, *lengths, "--out", path, "--overwrite"])
    paragraphs = [paragraph for article in json.loads(path.read_bytes())["data"] for paragraph in article["paragraphs"]]
    answerable = ({"context": one["context"], "qas": [qa for qa in one["qas"] if qa["answers"]]} for one in paragraphs)
    return title, [paragraph for paragraph in answerable if paragraph["qas"]]


def spread(paragraphs: list[Paragraph], count: int) -> list[Paragraph]:
    """Take evenly spaced questions, so that a few have the lengths of the whole. Each gets a paragraph of its own."""
    singles = [{"context": one["context"], "qas": [qa]} for one in paragraphs for qa in one["qas"]]
    return [singles[at] for at in np.unique(np.linspace(0, len(singles) - 1, count).astype(int))]


def grown(paragraphs: list[Paragraph], count: int) -> list[Paragraph]:
    """Repeat the paragraphs up to a number of questions.

    Plain copies would flatter any cache. So each copy has its number added, and its rare English words respelled, which
    makes the vocabulary grow as that of real data does.
    """
    uses = Counter(word for paragraph in paragraphs for word in _WORD.findall(paragraph["context"]))

    def respelled(text: str, copy: int) -> str:
        def word(match: re.Match[str]) -> str:
            if copy == 0 or uses[match[0]] > 3:
                return match[0]
            # The word keeps its length, so the answers' offsets hold.
            digest = zlib.crc32(f"{copy}{match[0]}".encode())
            return match[0][:-2] + chr(ord("a") + digest % 26) + chr(ord("a") + digest // 26 % 26)

        return f"{_WORD.sub(word, text)} ({copy})"

    copies: list[Paragraph] = []
    while count:
        copy, at = divmod(len(copies), len(paragraphs))
        context, qas = respelled(paragraphs[at]["context"], copy), []
        for number, qa in enumerate(paragraphs[at]["qas"][:count]):
            start, length = qa["answers"][0]["answer_start"], len(qa["answers"][0]["text"])
            answer = {"answer_start": start, "text": context[start : start + length]}
            qas.append(
                {"id": f"{copy}-{at}-{number}", "question": respelled(qa["question"], copy), "answers": [answer]}
            )
        copies.append({"context": context, "qas": qas})
        count -= len(qas)
    return copies


def save(path: Path, paragraphs: list[Paragraph]) -> Path:
    articles = [
        {"title": f"part-{at}", "paragraphs": paragraphs[at : at + 500]} for at in range(0, len(paragraphs), 500)
    ]
    with open(path, "w", encoding="utf-8") as file:
        json.dump({"version": "1.1", "data": articles}, file)
    return path


def squad_sized(bench: Bench, times: int = 1) -> tuple[str, Path]:
    """Give a description and a file with as many questions as SQuAD 1.1's training set, or some times that."""
    (title, paragraphs), count = paragraphs_of(bench, SQUAD), bench.scaled(87_599) * times
    return f"{count:,} questions grown from {title}", save(bench.folder / f"{count}.json", grown(paragraphs, count))

"""Rows and labels, held against the real tokenizers' own overflowing windows."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from bridge import SettingsError
from bridge.tokenizers.definition import load_tokenizer
from squad_data.alignment import align
from squad_data.batching.rows import INPUTS, LABELS, PACKED_INPUTS, Rows
from squad_data.features.build import featurize, template_for, tokenize_examples
from squad_data.features.preprocessing import Choices
from squad_data.sources import open_source
from tests.helpers import BERT, DEBERTA, DISTILBERT, GPT2, MULTILINGUAL, ROBERTA, XLMR, question

WORDS = ["the", "Unbelievably", "cat's", "3.14", "naïve", "中文字", "مرحبا", "Привет", "हिंदी", "😀", "(x)", "e\u0301"]
words = st.lists(
    st.tuples(st.sampled_from([" ", " ", " ", "  ", "\n"]), st.sampled_from(WORDS)), min_size=1, max_size=60
)


@functools.cache
def tokenizers(name, side):
    theirs = AutoTokenizer.from_pretrained(name, padding_side=side)
    theirs.pad_token = theirs.pad_token or theirs.eos_token
    return theirs, load_tokenizer(theirs)


def features_of(rows, tokenizer=BERT, **options):
    tokenizer, chosen = load_tokenizer(tokenizer), Choices(tokenizer, **options).resolve().settings
    (examples,) = open_source(rows).shards()
    tokens = tokenize_examples(examples, tokenizer, chosen)
    return featurize(examples, align(examples), tokens, chosen, template_for(tokenizer, chosen))


@st.composite
def questions(draw):
    parts = [gap + word for gap, word in draw(words)]
    first = draw(st.integers(0, len(parts) - 1))
    answer = "".join(parts[first : first + draw(st.integers(1, 5))])
    start = len("".join(parts[:first])) + len(answer) - len(answer.lstrip()) - len(parts[0]) + len(parts[0].lstrip())
    text = draw(st.sampled_from(["Who?", "  what is  that? \n", "谁"]))
    return question("".join(parts).lstrip(), answer.lstrip() if draw(st.integers(0, 5)) else None, text, start=start)


def expected_label(row, encoded, window, context_side, null):
    """By the tokenizer's own offsets, one token at a time."""
    spans = {
        at: span
        for at, span in enumerate(encoded["offset_mapping"][window])
        if encoded.sequence_ids(window)[at] == context_side
    }
    if not row["answers"]:
        return null, null
    start = row["answers"][0]["answer_start"]
    end = start + len(row["answers"][0]["text"])
    covering = [at for at, (low, high) in spans.items() if high > start and low < end]
    return (covering[0], covering[-1]) if covering else (null, null)


@pytest.mark.parametrize(
    ("name", "side"),
    [(name, side) for name in (BERT, DISTILBERT, MULTILINGUAL, ROBERTA, XLMR) for side in ("right", "left")]
    + [(GPT2, "right"), (DEBERTA, "right")],
)
@settings(max_examples=25)
@given(
    st.lists(questions(), min_size=1, max_size=4),
    st.integers(36, 64),
    st.integers(0, 16),
    st.sampled_from(["question-first", "context-first"]),
)
def test_rows_and_labels_are_the_tokenizers_own(name, side, data, length, stride, order):
    theirs, ours = tokenizers(name, side)
    rows = Rows(features_of(data, ours, max_length=length, stride=stride, order=order))
    found = rows.gather(np.arange(len(rows)), INPUTS + LABELS)
    context_side, number = int(order == "question-first"), 0
    for row in data:
        pair = (row["question"].strip(), row["context"])[:: 1 if context_side else -1]
        options = {"return_offsets_mapping": True}
        encoded = theirs(
            *pair,
            truncation="only_second" if context_side else "only_first",
            max_length=length,
            stride=stride,
            padding="max_length",
            return_overflowing_tokens=True,
            **options,
        )
        first, last = expected_label(row, theirs([pair], **options), 0, context_side, None)
        for window, ids in enumerate(encoded["input_ids"]):
            null = (
                ids.index(theirs.cls_token_id)
                if theirs.cls_token
                else encoded.sequence_ids(window).index(1 - context_side)
            )
            label = expected_label(row, encoded, window, context_side, null)
            is_whole = first is not None and label[1] - label[0] == last - first
            for key in rows.model_inputs:
                assert found[key][number].tolist() == encoded[key][window]
            assert tuple(found[key][number] for key in LABELS) == (label if is_whole else (null, null))
            number += 1
    assert number == len(rows)


@settings(max_examples=25)
@given(st.lists(questions(), min_size=1, max_size=12), st.integers(1, 4), st.sampled_from(["right", "left"]))
def test_packed_rows_unpack_to_the_plain_ones(data, windows_per_row, side):
    features = features_of(data, tokenizers(BERT, side)[1], max_length=64, stride=8)
    plain, packed = Rows(features), Rows.of(features, windows_per_row=windows_per_row)
    expected = plain.gather(np.arange(len(plain)), INPUTS + LABELS)
    found = packed.gather(np.arange(len(packed)), INPUTS + PACKED_INPUTS + LABELS)
    assert sorted(packed.windows.values) == list(range(len(plain)))
    np.testing.assert_array_equal(found["attention_mask"], found["sequence_ids"] > 0)
    for row in range(len(packed)):
        assert (found["start_positions"][row, len(packed.windows[row]) :] == -1).all()
        for slot, window in enumerate(packed.windows[row]):
            (here,), (there,) = (
                np.nonzero(found["sequence_ids"][row] == slot + 1),
                np.nonzero(expected["attention_mask"][window]),
            )
            assert found["position_ids"][row, here].tolist() == list(range(len(there)))
            for key in INPUTS:
                assert found[key][row, here].tolist() == expected[key][window, there].tolist()
            for key in LABELS:
                assert found[key][row, slot] - here[0] == expected[key][window] - there[0]


def test_every_question_is_accounted_for():
    long = "word " * 30 + "end"
    data = [
        question("Paris is big.", "Paris", start=2),
        question("Paris is big.", "Rome", start=0),
        question("Paris is big."),
        question(long, long),
        question("", text="why " * 20),
        question("a \u200b b", "\u200b"),
    ]
    features = features_of(data, max_length=24, stride=4, max_question_length=8)
    account = features.account
    assert (account.questions, account.repaired, account.unplaced, account.unanswerable) == (6, 1, 2, 2)
    assert (account.in_no_window, account.questions_cut, account.rows) == (1, 1, 7)
    found = Rows(features).gather(np.arange(7), ["start_positions", "attention_mask"])
    assert found["start_positions"].tolist() == [4, -1, 0, 0, 0, 0, -1]
    assert found["attention_mask"].sum() == account.tokens


@pytest.mark.parametrize(("length", "stride"), [(128, 128), (40, 30), (3, None)])
def test_settings_that_cannot_work_are_refused(length, stride):
    with pytest.raises(SettingsError, match=f"a row of {length} tokens"):
        features_of([question("word", "word")], max_length=length, stride=stride)


def test_a_row_longer_than_the_model_takes_is_refused():
    with pytest.raises(SettingsError, match="at most `max_length=512`"):
        features_of([question("a", "a")], max_length=513)


def test_each_window_is_labelled_with_the_first_answer_that_it_holds_whole():
    context = "one " * 10 + "red fox " + "one " * 20 + "old oak and elm " + "one " * 20
    answers = [{"text": text, "answer_start": context.find(text)} for text in ("red fox", "missing", "old oak", "elm")]
    data = [question(context) | {"answers": answers, "is_impossible": False}, question("A hive.", "hive")]
    features = features_of(data, max_length=24, stride=3, max_question_length=4)
    decode = load_tokenizer(BERT).backend().decode
    for rows in (Rows(features), Rows.of(features, windows_per_row=2)):
        found = rows.gather(np.arange(len(rows)), ["input_ids", *LABELS])
        labels = np.stack([found[name].reshape(len(rows), -1) for name in LABELS], axis=-1)
        texts = [
            decode(ids[a : b + 1])
            for ids, own in zip(found["input_ids"], labels, strict=True)
            for a, b in own
            if a >= 0
        ]
        assert sorted(texts) == ["", "hive", "old oak", "old oak", "red fox"]
    assert features.account.windows_without_answer == texts.count("")

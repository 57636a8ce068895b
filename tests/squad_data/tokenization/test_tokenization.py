"""The word-by-word path gives exactly the ids and offsets of the whole-text path, and that one the tokenizer's."""

import json
import random
import string
from itertools import pairwise

import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

from bridge.tokenizers.definition import load_tokenizer
from squad_data.tokenization import tokenize, words
from squad_data.tokenization.boundaries import Boundaries, splits_at_spaces
from squad_data.tokenization.whole import tokenize_whole
from tests.helpers import BERT, DISTILBERT, GPT2, MULTILINGUAL, ROBERTA, XLMR

HARD = [
    *["a", "The", "1", ".", "'", "'s", "é", "İ", "Σ", "ß", "x" * 101, "سلام", "हिंदी"],
    *[" "] * 8,
    *["  ", "\n", "\r\n", "\t", "\u00a0", "\u2003", "\u3000", "\u2028", "▁", "Ġ"],
    *["\x00", "\x01", "\x1f", "\x7f", "\x85", "\u00ad", "\u200b", "\u200d", "\u200f", "\ufeff", "\ufffd", "\ud800"],
    *["\u0301", "\u0316", "\u0345", "\u064b", "\u0e33", "\u0d4e", "\u0600", "\uff9e", "´", "ﬁ", "ﷺ", "ﹰ"],
    *["，", "。", "“", "㐀", "𠀀", "豈", "\ufe00", "〇", "の", "]", "\u037e", "≠"],
    *["中", "文", "한", "\u1100", "\u1161", "😀", "🏽", "🇫"],
    *["[SEP]", "[UNK]", "[MASK]", "<mask>", "</s>", "<unk>", "<|endoftext|>"],
]


def hard_texts(count, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(HARD, k=rng.randrange(16))) for _ in range(count)]


def assert_same(ours, theirs):
    for name in ("lengths", "ids", "spans"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))


def bert_with(**parts):
    backend = Tokenizer.from_str(load_tokenizer(BERT).backend_json.decode())
    for name, part in parts.items():
        setattr(backend, name, part)
    return backend


@pytest.fixture
def always_by_word(monkeypatch):
    monkeypatch.setattr(words, "MAX_DISTINCT_SHARE", 2)
    monkeypatch.setattr(words, "MAX_REMEMBERED_WORDS", 3000)
    monkeypatch.setattr(words, "_WORDS_PER_BLOCK", 1000)


@pytest.mark.parametrize("name", [BERT, DISTILBERT, MULTILINGUAL, ROBERTA, XLMR, GPT2])
def test_both_paths_agree_on_hard_text(name, always_by_word):
    tokenizer = load_tokenizer(name)
    assert words.word_tokenizer(tokenizer) is not None
    for seed in range(4):
        texts = hard_texts(1500, seed)
        assert_same(tokenize(tokenizer, texts), tokenize_whole(tokenizer.backend(), texts))


@pytest.mark.parametrize(
    "splitter",
    [
        pre_tokenizers.Whitespace(),
        pre_tokenizers.Metaspace(prepend_scheme="first"),
        pre_tokenizers.Metaspace(prepend_scheme="always"),
        pre_tokenizers.ByteLevel(add_prefix_space=True),
        pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Digits(), pre_tokenizers.Punctuation()]
        ),
    ],
)
@pytest.mark.parametrize("normalizer", [normalizers.NFKC(), normalizers.NFD(), normalizers.BertNormalizer()])
def test_every_definition_that_is_accepted_agrees(splitter, normalizer, always_by_word):
    backend, texts = bert_with(pre_tokenizer=splitter, normalizer=normalizer), hard_texts(2500)
    unsafe = isinstance(splitter, pre_tokenizers.ByteLevel) and isinstance(normalizer, normalizers.BertNormalizer)
    assert splits_at_spaces(backend) is not unsafe
    if not unsafe:
        assert_same(words.WordTokenizer(backend).tokenize(texts), tokenize_whole(backend, texts))


def test_under_bert_a_chinese_character_or_a_mark_is_a_word():
    text = "今天，GDP增长 5%[SEP]"
    cuts = Boundaries(bert_with()).word_offsets(np.array(list(map(ord, text))), np.array([0, len(text)]))
    assert [text[start:stop] for start, stop in pairwise(cuts)] == [
        "今",
        "天",
        "，",
        "GDP",
        "增",
        "长",
        " 5",
        "%",
        "[SEP]",
    ]


@pytest.mark.parametrize("name", [BERT, MULTILINGUAL])
def test_every_character_that_is_cut_around_is_one_that_the_tokenizer_sets_apart(name):
    backend = load_tokenizer(name).backend()
    alone = list(map(chr, np.flatnonzero(Boundaries(backend)._stands_alone)))
    pieces = backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str("a".join(alone)))
    assert len(alone) > 70_000
    assert [piece for piece, _ in pieces[::2]] == alone


@pytest.mark.parametrize(
    ("normalizer", "added"),
    [
        (normalizers.BertNormalizer(handle_chinese_chars=False), []),
        (normalizers.BertNormalizer(clean_text=False, lowercase=False, strip_accents=True), []),
        (normalizers.Sequence([normalizers.BertNormalizer()]), []),
        (
            normalizers.BertNormalizer(),
            [AddedToken("中文", normalized=False), "a.", "=", AddedToken("1'", lstrip=True, normalized=False)],
        ),
        (normalizers.BertNormalizer(), [AddedToken("a", single_word=True, normalized=False)]),
    ],
)
def test_cuts_without_a_space_agree_under_any_settings(normalizer, added, always_by_word):
    backend, rng = bert_with(normalizer=normalizer), random.Random(0)
    backend.add_tokens(added)
    texts = ["".join(rng.choices([*HARD, *"中文a.1'" * 10], k=rng.randrange(16))) for _ in range(2500)]
    assert splits_at_spaces(backend)
    assert_same(words.WordTokenizer(backend).tokenize(texts), tokenize_whole(backend, texts))


@pytest.mark.parametrize("name", ["cmrc2018_dev.json", "xquad.ar.json", "xquad.en.json"])
def test_real_text_agrees(shared, name, always_by_word):
    articles = json.loads((shared / "data" / name).read_bytes())["data"]
    texts = [paragraph["context"] for article in articles for paragraph in article["paragraphs"]][:240]
    tokenizer = load_tokenizer(MULTILINGUAL)
    assert_same(tokenize(tokenizer, texts), tokenize_whole(tokenizer.backend(), texts))


def test_a_definition_that_can_act_across_a_space_is_tokenized_whole():
    assert not splits_at_spaces(bert_with(normalizer=normalizers.Replace("new york", "nyc")))
    assert not splits_at_spaces(bert_with(pre_tokenizer=pre_tokenizers.Metaspace(split=False)))
    assert not splits_at_spaces(bert_with(pre_tokenizer=pre_tokenizers.ByteLevel(use_regex=False), normalizer=None))
    assert not splits_at_spaces(bert_with(pre_tokenizer=None))
    for token in (AddedToken("new york"), AddedToken("<x>", rstrip=True), AddedToken("x", lstrip=True)):
        backend = bert_with()
        backend.add_tokens([token])
        assert not splits_at_spaces(backend)


def test_words_that_hardly_repeat_are_tokenized_whole():
    by_word = words.WordTokenizer(load_tokenizer(ROBERTA).backend())
    by_word.tokenize(["今天天气很好", "我们去公园"])
    assert not by_word._places
    by_word.tokenize(["to be or not to be"] * 3)
    assert by_word._places


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLMR])
def test_a_leading_control_character_moves_no_offset(name):
    tokenizer, text = load_tokenizer(name), "\x01\x02big world"
    tokens = tokenize(tokenizer, [text])
    assert tokens.ids.tolist() == tokenizer.backend().encode(text, add_special_tokens=False).ids
    assert text[slice(*tokens.spans[-1])] == "world"


@pytest.mark.parametrize("name", [BERT, DISTILBERT])
def test_the_wordpiece_shortcut_agrees_on_any_ascii(name, always_by_word):
    backend, rng = Tokenizer.from_str(load_tokenizer(name).backend_json.decode()), random.Random(0)
    backend.add_tokens(["Foo", AddedToken("o.B", normalized=False), "oo"])
    pieces = [*string.printable, *[" "] * 20, "##", "Foo", "fOO", "o.B", "[sep]", "[SEP]", "playing", "y" * 99, "é"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(20))) for _ in range(4000)]
    by_word = words.WordTokenizer(backend)
    assert_same(by_word.tokenize(texts), tokenize_whole(backend, texts))
    assert " playing".encode("utf-32-le") not in by_word._places
    assert " Foo".encode("utf-32-le") in by_word._places


@pytest.mark.parametrize("name", [BERT, MULTILINGUAL])
def test_the_wordpiece_shortcut_agrees_on_the_whole_vocabulary(name, always_by_word):
    backend, rng = load_tokenizer(name).backend(), random.Random(0)
    pieces = [token.removeprefix("##") for token in sorted(backend.get_vocab()) if token.isascii()]
    joined = [rng.choice(pieces)[:-1] + rng.choice(pieces).title() + rng.choice(pieces) for _ in range(10_000)]
    texts = [" ".join(pieces), " ".join(joined)]
    assert_same(tokenize(load_tokenizer(name), texts), tokenize_whole(backend, texts))


def test_the_wordpiece_shortcut_gives_way_to_unknown_characters(always_by_word):
    backend = bert_with(model=models.WordPiece({"[UNK]": 0, "a": 1, "##a": 2}, unk_token="[UNK]"))
    texts = ["a aaa ab aa", "b a"]
    assert_same(words.WordTokenizer(backend).tokenize(texts), tokenize_whole(backend, texts))


def test_a_word_that_another_shard_remembers_meanwhile_keeps_its_tokens(always_by_word, monkeypatch):
    backend, texts = load_tokenizer(ROBERTA).backend(), ["the unquiet millpond", "the unquiet river"]
    by_word = words.WordTokenizer(backend)
    tokenize_new = by_word._tokenize_new

    def overtaken(new):
        monkeypatch.setattr(by_word, "_tokenize_new", tokenize_new)
        assert not by_word._lock.locked()
        by_word.tokenize(texts[1:])
        return tokenize_new(new)

    monkeypatch.setattr(by_word, "_tokenize_new", overtaken)
    for some in (texts[:1], texts):
        assert_same(by_word.tokenize(some), tokenize_whole(backend, some))

import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from bridge import DataError
from bridge.tokenizers.definition import load_tokenizer
from bridge.tokenizers.offsets import check_offsets, mend_offsets
from squad_data import SquadDataModule
from squad_data.batching.rows import LABELS, Rows
from squad_data.features.cache import prepare
from squad_data.sources import open_source
from tests.helpers import BERT, GPT2, ROBERTA, perfect_logits, question

CONTEXT = "The ferry leaves Rotterdam at noon, and carries 40 cars. I paid 5 euros (in Zürich)."
ROWS = [question(CONTEXT, answer, id=answer) for answer in ("Rotterdam", "40 cars", "5", "The ferry", "in Zürich")]
PREFIXED = pre_tokenizers.ByteLevel(add_prefix_space=True, trim_offsets=True)
EVERY_WORD = pre_tokenizers.Sequence([pre_tokenizers.Whitespace(), PREFIXED, pre_tokenizers.Punctuation()])


def roberta_with(pre_tokenizer, add_prefix_space=True, nested=False):
    backend = Tokenizer.from_str(load_tokenizer(ROBERTA).backend_json.decode())
    trimming = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, add_prefix_space)
    backend.pre_tokenizer = pre_tokenizer
    backend.post_processor = processors.Sequence([trimming]) if nested else trimming
    return backend


def wrapped(backend):
    return PreTrainedTokenizerFast(tokenizer_object=backend, cls_token="<s>", sep_token="</s>", pad_token="<pad>")


def perfect_score(data, tokenizer):
    module = SquadDataModule(validation=data, tokenizer=tokenizer, max_length=64, stride=16, batch_size=8)
    labels = Rows(prepare(open_source(data), load_tokenizer(tokenizer), module.settings)).stream(LABELS, 8)
    return module.score(*(perfect_logits(next(iter(labels)).arrays[name], 64) for name in LABELS))


@pytest.mark.parametrize(
    "settings",
    [(EVERY_WORD,), (PREFIXED, False, True), (pre_tokenizers.Sequence([pre_tokenizers.Digits(), PREFIXED]),)],
    ids=["every word", "the first word", "numbers"],
)
def test_offsets_that_skip_a_letter_are_mended(settings):
    backend = roberta_with(*settings)
    with pytest.raises(DataError, match="skip characters"):
        check_offsets(backend, "faulty")
    tokenizer = load_tokenizer(wrapped(backend))
    assert tokenizer.backend().encode(CONTEXT).ids == backend.encode(CONTEXT).ids
    assert perfect_score(ROWS, tokenizer)["exact"] == 100


def test_the_shared_case(shared):
    assert perfect_score(shared / "cases/skip_first_letter.jsonl", wrapped(roberta_with(EVERY_WORD)))["exact"] == 100


@pytest.mark.parametrize("name", [BERT, ROBERTA, GPT2])
def test_a_sound_tokenizer_is_left_alone(name):
    backend = load_tokenizer(name).backend()
    assert mend_offsets(backend) is backend


def test_characters_that_a_tokenizer_never_reads_need_no_offsets():
    backend = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    backend.normalizer, backend.pre_tokenizer = normalizers.Replace("5", ""), pre_tokenizers.Whitespace()
    assert backend.encode("5 euros").offsets == [(2, 7)]
    check_offsets(backend, "blind to fives")


def test_offsets_that_cannot_be_mended_are_refused():
    # With no unknown token, BPE drops the R and counts the rest of the word from its start.
    backend = Tokenizer(models.BPE({letter: id for id, letter in enumerate("abcdefghijklmnopqrstuvwxyz")}, []))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    with pytest.raises(DataError, match=r"would cut answers.* Rotterda_ "):
        perfect_score(ROWS, wrapped(backend))

"""Wrapped text gives a model the ids of unwrapped text, and offsets into the user's own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.tokenizers.definition import load_tokenizer
from squad_data import SquadDataModule
from squad_data.tokenization import tokenize
from tests.helpers import BERT, ROBERTA, XLMR, question

SPACES = [" ", "\n", "\r\n", "\r", " \r\n    ", "\t\n", "\f", "\u2028"]
BLANK_LINES = ["\n\n", "\r\n\r\n", "\n \n\t", " \r\r\r"]
words = st.tuples(st.sampled_from(["The", "naïve", "1,024", "中文", "😀."]), st.sampled_from(SPACES + BLANK_LINES))


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLMR])
@given(st.lists(words, max_size=12), st.sampled_from(["", "\n", "\r\n\r\n"]))
def test_any_line_ending_gives_the_ids_of_the_plain_text(name, parts, outer):
    tokenizer = load_tokenizer(name)
    wrapped = outer + "".join(word + gap for word, gap in parts) + "end" + outer
    plain = "".join(word + (" " if gap in SPACES else "\n\n") for word, gap in parts) + "end"
    _, found = tokenize(tokenizer, ["one\r\ntwo", wrapped], unwrap=True).split(1)
    expected = tokenizer.backend().encode(plain, add_special_tokens=False)
    assert found.ids.tolist() == expected.ids
    assert [wrapped[a:b].strip() for a, b in found.spans] == [plain[a:b].strip() for a, b in expected.offsets]


def test_the_module_keeps_the_tokenizers_own_ids_unless_it_is_asked():
    def rows(context, answer, **options):
        return SquadDataModule([question(context, answer)], tokenizer=ROBERTA, **options).train_rows()[0]

    plain, wrapped = ("It is in New York.", "New York"), ("It is\r\nin New\r\nYork.\r\n", "New\r\nYork")
    np.testing.assert_equal(rows(*wrapped, line_breaks="space"), rows(*plain))
    assert rows(*wrapped)["attention_mask"].sum() > rows(*plain)["attention_mask"].sum()

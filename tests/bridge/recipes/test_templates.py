import json
import pickle
from dataclasses import replace

import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import DataError, SettingsError
from bridge.recipes import chat_template, encoding, rendering
from bridge.recipes.encoding import Encoder
from bridge.recipes.templates import TEMPLATES
from bridge.tokenizers.definition import load_tokenizer
from tests.packing_support import ALPACA

SYSTEM = (
    "A chat between a curious user and an artificial intelligence assistant. The assistant gives helpful, detailed, "
    "and polite answers to the user's questions. USER: Below is an instruction that describes a task"
)
REQUEST = ". Write a response that appropriately completes the request.\n\n### Instruction:\n"
CHAT = [
    {"role": "user", "content": "yes"},
    {"role": "assistant", "content": " yes\n"},
    {"role": "user", "content": "again"},
    {"role": "assistant", "content": "assistant"},
]


@pytest.fixture(scope="module")
def definition(tokenizer):
    return load_tokenizer(tokenizer)


def encoded(template, records, definition):
    """Each record's text, and the text that counts in the loss."""
    table = datasets.Dataset.from_list(records).data.table
    samples = Encoder(TEMPLATES[template], definition, {name: name for name in records[0]})(table, 0)
    decode, found = definition.backend().decode, []
    for row in range(len(records)):
        labels = samples.labels[samples.ids.offsets[row] : samples.ids.offsets[row + 1]]
        found.append((decode(samples.ids[row].tolist(), False), decode(labels[labels >= 0].tolist(), False)))
    return found


def test_alpaca_has_the_known_layout_and_learns_an_end_token_that_also_pads(definition):
    assert definition.special_ids["eos_token"] == definition.special_ids["pad_token"]
    assert encoded("alpaca", ALPACA, definition) == [
        (
            f"<s>{SYSTEM}, paired with an input that provides further context{REQUEST}Add {{two}} numbers.\n\n"
            "### Input:\n2 and 3\n\n### Response: ASSISTANT: the sum is 5</s>",
            " the sum is 5</s>",
        ),
        (f"<s>{SYSTEM}{REQUEST}Say hello in Chinese.\n\n### Response: ASSISTANT: 你好 👋</s>", "你好 👋</s>"),
    ]


def test_the_code_layouts(definition):
    [(text, learned)] = encoded("code-alpaca", ALPACA[1:], definition)
    assert text.endswith(f"a task{REQUEST}Say hello in Chinese.\n\n### Input:\n\n\n### Response:\n{learned}")
    assert learned == "你好 👋</s>"
    [(text, learned)] = encoded("deepseek-coder", ALPACA[1:], definition)
    assert text.endswith(f"refuse to answer.\n### Instruction:\nSay hello in Chinese.\n### Response:\n{learned}")
    assert learned == "你好 👋\n</s>"


@given(st.lists(st.tuples(st.text(), st.text()), min_size=1, max_size=5))
def test_exactly_the_response_counts_on_any_text(definition, pairs):
    records = [{"prompt": f"{prompt}\n", "completion": response} for prompt, response in pairs]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "CHARACTERS_PER_CALL", 20)
        assert encoded("completion", records, definition) == [
            (f"<s>{prompt}\n{response}</s>", f"{response}</s>") if response.strip() else ("", "")
            for prompt, response in pairs
        ]


@pytest.mark.parametrize(("template", "record"), [("alpaca", ALPACA[0]), ("chat", {"messages": CHAT})])
def test_an_encoder_can_travel_to_a_cluster(definition, template, record):
    encoder = Encoder(TEMPLATES[template], definition, {name: name for name in record})
    table = datasets.Dataset.from_list([record]).data.table
    here, there = (one(table, 0) for one in (encoder, pickle.loads(pickle.dumps(encoder))))
    assert (here.ids.values.tolist(), here.labels.tolist()) == (there.ids.values.tolist(), there.labels.tolist())


def test_plain_text_counts_whole_and_ends_once(definition):
    records = [{"text": "a task"}, {"text": "a task</s>"}]
    assert encoded("text", records, definition) == [("<s>a task</s>", "a task</s>")] * 2


@pytest.mark.parametrize(("output", "message"), [(None, "has no 'output'"), (4.5, "read as float"), (True, "as bool")])
def test_a_response_that_is_not_text_is_an_error(definition, output, message):
    with pytest.raises(DataError, match=f"record 1: .*{message}"):
        encoded("alpaca", [{"instruction": "x", "output": output}], definition)


def test_chat_learns_each_assistant_turn_with_its_end_token(definition, tokenizer):
    from transformers import AutoTokenizer

    text = AutoTokenizer.from_pretrained(tokenizer).apply_chat_template(CHAT, tokenize=False)
    share_gpt = [{"from": {"user": "human", "assistant": "gpt"}[m["role"]], "value": m["content"]} for m in CHAT]
    for messages in (CHAT, share_gpt, json.dumps(CHAT)):
        assert encoded("chat", [{"messages": messages}], definition) == [(text, "yes<|im_end|>assistant<|im_end|>")]


def test_chat_with_a_system_column_weights_parts_and_tool_calls(definition):
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "go"}]},
        {"role": "assistant", "content": "no", "weight": 0},
        {"role": "assistant", "content": None, "tool_calls": [{"name": "f"}]},
        {"role": "tool", "content": "5"},
        {"role": "assistant", "content": "five"},
    ]
    [(text, learned)] = encoded("chat", [{"messages": json.dumps(messages), "system": "be brief"}], definition)
    assert text.startswith("<|im_start|>system\nbe brief<|im_end|>\n<|im_start|>user\ngo<|im_end|>")
    assert learned == '<call>[{"name": "f"}]</call><|im_end|>five<|im_end|>'


@pytest.mark.parametrize(
    ("template", "learned"),
    [
        # No end token of its own
        ("{% for m in messages %}{{ m.role }}:{{ m.content }}.{% endfor %}", "<t>a</t>b.<t>c</t>d.</s>"),
        # Earlier turns lose their reasoning, so a conversation's text does not start with that of its first turns
        (
            "{% for m in messages %}{{ m.role }}:{{ m.content if loop.last else m.content.split('</t>')[-1] }} </s>"
            "{% endfor %}{{ 'assistant:' if add_generation_prompt }}",
            "b </s><t>c</t>d </s>",
        ),
    ],
)
def test_chat_templates_of_other_kinds(definition, template, learned):
    turns = [("user", "q"), ("assistant", "<t>a</t>b"), ("user", "r"), ("assistant", "<t>c</t>d")]
    records = [{"messages": [{"role": role, "content": content} for role, content in turns]}]
    assert encoded("chat", records, replace(definition, chat_template=template))[0][1] == learned


def test_a_chat_template_that_prints_the_date_gives_the_same_text_every_day(definition):
    dated = replace(definition, chat_template="{{ strftime_now('%Y ') }}" + definition.chat_template)
    assert encoded("chat", [{"messages": CHAT}], dated)[0][0].startswith("2024 ")


def test_a_chat_template_runs_in_a_sandbox(definition):
    prying = replace(definition, chat_template="{{ messages.__class__.__mro__ }}")
    with pytest.raises(DataError, match="unsafe"):
        encoded("chat", [{"messages": CHAT}], prying)


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        ("{{ 'a' * 3 * 10**9 }}", "bytes of memory"),
        ("{{ 'a'.center(2 * 10**7) }}", "characters, and the limit"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "past the limit of 0.1 s"),
    ],
)
def test_a_chat_template_is_held_to_limits(definition, monkeypatch, template, problem):
    with monkeypatch.context() as patch, pytest.raises(DataError, match=f"record 1: the chat template .*{problem}"):
        if "range" in template:
            patch.setattr(chat_template, "MAX_RENDER_SECONDS", 0.1)
        encoded("chat", [{"messages": CHAT}], replace(definition, chat_template=template))
    assert encoded("chat", [{"messages": CHAT}], definition)[0][1] == "yes<|im_end|>assistant<|im_end|>"


def test_a_gigantic_sample_is_refused_before_it_is_tokenized(definition, monkeypatch):
    monkeypatch.setattr(rendering, "MAX_SAMPLE_CHARACTERS", 5)
    with pytest.raises(DataError, match="record 2: its text has 6 characters"):
        encoded("text", [{"text": "a sum"}, {"text": "a task"}], definition)


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ([{"role": "asistant", "content": "x"}], "did you mean 'assistant'"),
        ([{"role": "user"}], "no 'content'"),
        ([{"role": "user", "content": [{"type": "image"}]}], "not text"),
        (["hello"], "must have `role`"),
        ("hello", "not JSON"),
        (None, "must be a list"),
    ],
)
def test_malformed_conversations_are_refused(definition, messages, problem):
    with pytest.raises(DataError, match=problem):
        encoded("chat", [{"messages": messages}], definition)


@pytest.mark.parametrize("lacking", [{"chat_template": None}, {"special_ids": {}}])
def test_a_tokenizer_that_lacks_what_the_template_needs_is_refused(definition, lacking):
    with pytest.raises(SettingsError, match="has no"):
        encoded("chat", [{"messages": CHAT}], replace(definition, **lacking))

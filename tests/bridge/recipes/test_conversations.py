"""Chat data as the fine-tuning tools write it: what is learned, and what is refused or counted."""

import csv
import json
from dataclasses import replace

import pytest

from bridge import DataError
from bridge.recipes.templates import TEMPLATES
from bridge.tokenizers.definition import load_tokenizer
from tests.packing_support import texts, write_config, write_jsonl

PLAIN = "{% for m in messages %}{{ m.role }}:{{ m.content }}</s>{% endfor %}{{ 'assistant:' if add_generation_prompt }}"
# Like a reasoning model's template, it keeps reasoning only in the last turn, where it always prints the tags.
REASONING = (
    "{{ tools | tojson if tools }}{% for m in messages %}{{ m.role }}:"
    "{% if loop.last and m.role == 'assistant' %}<think>{{ m.thinking }}"
    "{{ m.content.split('</think>')[0].split('<think>')[-1] if '</think>' in m.content }}</think>{% endif %}"
    "{{ m.content.split('</think>')[-1] }}"
    "{% for c in m.tool_calls %}[{{ c.function.name }} {{ c.function.arguments | tojson }}]{% endfor %}</s>"
    "{% endfor %}{{ 'assistant:' if add_generation_prompt }}"
)
CLOCK = {"name": "clock", "arguments": {"city": "Oslo", "zone": None}}
CLOCK_AS_TEXT = {"name": "clock", "arguments": json.dumps(CLOCK["arguments"])}
CALLED = '[clock {"city": "Oslo", "zone": null}]'


def user(content, **more):
    return {"role": "user", "content": content, **more}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


@pytest.fixture(scope="module")
def render(tokenizer):
    definitions = {}

    def call(messages=None, template=PLAIN, **record):
        """The learned parts, the notes and the text."""
        if template not in definitions:
            definitions[template] = replace(load_tokenizer(tokenizer), chat_template=template)
        name, fields = ("chat", {"messages": messages}) if messages else ("completion", {})
        item = TEMPLATES[name].render({**fields, **record}, definitions[template])
        return [item.text[start:end] for start, end in item.learned], set(item.notes), item.text

    return call


@pytest.fixture
def pack(cli, tokenizer):
    def call(template, data, *options, status=0, tokenizer=tokenizer):
        data = write_jsonl("data.jsonl", data) if isinstance(data, list) else data
        settings = ("--tokenizer", tokenizer, "--seq-length", 1024, "--planner", "in-order", "--overwrite", "--json")
        return cli("pack", data, "--template", template, *settings, *options, status=status)

    return call


def learned():
    return [text for _, text in texts("packed_data")]


def counts(result):
    return {name: (tally["samples"], tally["first_record"]) for name, tally in result.json["outcomes"].items()}


@pytest.mark.parametrize(
    "off",
    [
        *({key: 0} for key in ("weight", "loss_weight", "loss_scale", "loss_mask", "step_loss_mask")),
        *({key: False} for key in ("loss", "train", "training")),
        {"masked": True},
        {"weight": "0"},
        {"weight": -1},
        {"weight": 1, "train": False},
        {"content": [{"type": "text", "text": "5", "train": False}]},
    ],
)
def test_a_turn_that_is_switched_off_is_context_only(render, off):
    messages = [user("2+2?"), assistant("5") | off, user("No."), assistant("4", weight=None, masked=False)]
    assert render(messages) == (["4</s>"], set(), "user:2+2?</s>assistant:5</s>user:No.</s>assistant:4</s>")


@pytest.mark.parametrize(
    ("messages", "more", "note"),
    [
        ([user("q"), assistant("a", loss_weight=0.5)], {}, "weight_ignored"),
        ([user("q", train=True), assistant("a")], {}, "weight_ignored"),
        ([user("q"), assistant("a"), user("r")], {}, "unanswered"),
        ([user("q"), assistant(" "), user("r"), assistant("a")], {}, "blank_reply"),
        ([user("q"), assistant("a", reasoning_content="a")], {}, "reasoning_left_out"),
        ([user("q"), assistant([{"type": "reasoning", "text": "so"}, "a"])], {}, "reasoning_left_out"),
        ([user("q"), assistant("a", reasoning={"summary": "so"})], {}, "reasoning_left_out"),
        ([user("q"), assistant("a")], {"tools": [{"name": "clock"}]}, "text_left_out"),
        ([{"role": "system", "content": "one"}, user("q"), assistant("a")], {"system": "two"}, "text_left_out"),
        (
            [user("q"), {"role": "tool", "content": "q"}, assistant("a")],
            {"template": PLAIN.replace("in messages", "in messages if m.role != 'tool'")},
            "text_left_out",
        ),
    ],
)
def test_what_cannot_be_honoured_is_noted(render, messages, more, note):
    assert render(messages, **more)[:2] == (["a</s>"], {note})


@pytest.mark.parametrize(
    "reply",
    [
        *(assistant("b", **{key: "so"}) for key in ("reasoning_content", "reasoning", "thinking")),
        assistant([{"type": "thinking", "thinking": "so"}, {"type": "text", "text": "b"}]),
        assistant("<think>so</think>b"),
    ],
)
def test_reasoning_reaches_the_template_under_its_name_and_is_counted_where_it_is_dropped(render, reply):
    assert render([user("q"), reply], REASONING)[:2] == (["<think>so</think>b</s>"], set())
    assert render([user("q"), reply] * 2, REASONING)[:2] == (
        ["b</s>", "<think>so</think>b</s>"],
        {"reasoning_left_out"},
    )


@pytest.mark.parametrize(
    "call",
    [
        assistant(None, tool_calls=[{"type": "function", "function": CLOCK}]),
        assistant("", tool_calls=[{"type": "function", "function": CLOCK_AS_TEXT}]),
        assistant("", tool_calls=json.dumps([CLOCK])),
        assistant("", function_call=CLOCK_AS_TEXT),
        assistant([{"type": "tool_call", "value": json.dumps(CLOCK)}]),
        {"from": "function_call", "value": json.dumps(CLOCK)},
        {"from": "function_call", "value": json.dumps([CLOCK])},
        {"role": "tool_call", "content": CLOCK},
    ],
)
def test_a_tool_call_is_learned_the_same_in_each_spelling(render, call):
    messages = [user("q"), call, {"role": "function", "content": {"hour": 9}}, assistant("Nine.", tool_calls=[])]
    parts, notes, text = render(messages, REASONING, tools=json.dumps([{"name": "clock"}]))
    assert (parts, notes) == ([f"{CALLED}</s>", "Nine.</s>"], set())
    assert text.startswith('[{"type": "function", "function": {"name": "clock"}}]')
    assert 'tool:{"hour": 9}</s>' in text


def test_calls_in_turns_of_their_own_join_one_reply(render):
    call = {"role": "tool_call", "content": json.dumps(CLOCK)}
    assert render([user("q"), assistant("Wait."), call, call, user("r")], REASONING)[0] == [f"Wait.{CALLED * 2}</s>"]


def test_a_template_that_joins_arguments_as_text_gets_json(render):
    template = REASONING.replace("c.function.arguments | tojson", "c.function.arguments")
    assert render([user("q"), assistant("", tool_calls=[CLOCK]), user("r")], template)[0] == [f"{CALLED}</s>"]


def test_a_function_call_turn_is_learned_as_written_where_the_template_prints_no_calls(render):
    assert render([user("q"), {"from": "function_call", "value": "clock()"}])[0] == ["clock()</s>"]


@pytest.mark.parametrize(
    ("reply", "template", "problem"),
    [
        (assistant("a", tool_calls=[CLOCK]), PLAIN, "leaves out tool_calls"),
        (assistant("a", tool_calls=[{"code": "1 + 1"}]), PLAIN, "leaves out tool_calls"),
        (
            assistant("", tool_calls=[CLOCK] * 2),
            REASONING.replace("m.tool_calls", "(m.tool_calls or [])[:1]"),
            "leaves",
        ),
        ({"from": "function_call", "value": "clock()"}, REASONING, "must be a JSON object"),
        (assistant("a", weight="heavy"), PLAIN, "must be a number"),
        (assistant("a", train_detail=[{"begin_offset": 0, "train": False}]), PLAIN, "marks parts of it"),
        (assistant([{"text": "a", "train": False}, {"text": "b"}]), PLAIN, "only some parts"),
        (assistant([{"type": "image_url", "value": "a.png"}]), PLAIN, "type 'image_url'"),
    ],
)
def test_a_reply_that_would_be_taught_wrongly_is_refused(render, reply, template, problem):
    with pytest.raises(DataError, match=problem):
        render([user("q"), reply], template)


@pytest.mark.parametrize(
    "reply",
    [
        *(assistant([{"type": "text", key: "a"}]) for key in ("text", "value", "content")),
        assistant([{"type": "output_text", "text": "a"}]),
        {"role": "model", "parts": [{"text": "a"}]},
        {"from": "chatgpt", "value": "a"},
    ],
)
def test_text_is_read_in_each_spelling(render, reply):
    assert render([user("q"), reply]) == (["a</s>"], set(), "user:q</s>assistant:a</s>")


def test_all_that_ends_a_turn_is_learned_and_nothing_of_the_next(render):
    twice = PLAIN.replace("</s>", "<|im_end|></s>")
    assert render([user("q"), assistant("a")] * 2, twice)[0] == ["a<|im_end|></s>"] * 2
    always_prompts = PLAIN.replace(" if add_generation_prompt", "")
    assert render([user("q"), assistant("a")] * 2, always_prompts)[0] == ["a</s>"] * 2


def test_a_template_may_look_at_how_a_question_ends_and_take_variables(render):
    template = PLAIN.replace("</s>", "{{ mood if m.content.endswith('?') }}</s>")
    parts, _, text = render([user("q?"), assistant("a")], template, chat_template_kwargs={"mood": "!"})
    assert (parts, text) == (["a</s>"], "user:q?!</s>assistant:a</s>")


HISTORY = [user("q"), assistant("a"), user("r")]


@pytest.mark.parametrize(
    ("prompt", "completion"),
    [
        (HISTORY, [assistant("b")]),
        (HISTORY, assistant("b")),
        (HISTORY, "b"),
        (HISTORY, [*HISTORY, assistant("b")]),
        ("r", [*HISTORY, assistant("b")]),
        ("r\n", [*HISTORY, assistant("b")]),
        ("r", json.dumps([*HISTORY, assistant("b")])),
        (json.dumps(HISTORY), json.dumps([assistant("b")])),
    ],
)
def test_of_a_conversational_prompt_and_completion_only_the_completion_is_learned(render, prompt, completion):
    text = "user:q</s>assistant:a</s>user:r</s>assistant:b</s>"
    assert render(prompt=prompt, completion=completion) == (["b</s>"], set(), text)


def test_a_prompt_that_is_asked_twice_is_the_last_one(render):
    assert render(prompt="r", completion=[*HISTORY, assistant("b"), user("r"), assistant("c")])[0] == ["c</s>"]


def test_nulls_that_an_export_padded_into_the_tools_are_left_out(render):
    tool = {"name": "f", "parameters": {"city": {"default": None}, "room": None}}
    text = render([user("q"), assistant("a")], REASONING, tools=[tool])[2]
    assert '"parameters": {"city": {"default": null}}' in text


def test_sides_that_end_alike_are_told_apart_by_their_earlier_turns(pack):
    good, bad = ([user("q"), assistant(first), user("r"), assistant("Done.")] for first in ("good", "bad"))
    records = [{"prompt": "q", "messages": side, "chosen": good, "rejected": bad} for side in (good, bad)]
    assert counts(pack("chat", records)) == {"unwanted": (1, 2)}
    assert counts(pack("completion", records, "--column", "completion=chosen")) == {}


def test_a_verdict_is_read_or_refused(pack):
    records = [{"prompt": "q\n", "completion": word, "rejected": word == "bad", "mark": word} for word in ("ok", "bad")]
    assert counts(pack("completion", records)) == {"unwanted": (1, 2)}
    assert "kto_tag is 'ok'" in pack("completion", records, "--column", "kto_tag=mark", status=1).err


def test_a_system_prompt_under_another_name_is_announced(pack):
    record = {"system_prompt": "Be brief.", "messages": [user("q"), assistant("a")]}
    assert "--column system=system_prompt" in pack("chat", [record]).err


def test_a_conversational_prompt_needs_a_chat_template(render):
    with pytest.raises(DataError, match="has no chat template"):
        render(template=None, prompt=HISTORY, completion="b")


def test_preference_data_is_refused_with_advice_that_works(pack):
    records = [{"conversations": HISTORY, "chosen": assistant("good"), "rejected": assistant("bad")}]
    advice = "--template completion --column completion=chosen"
    assert "preference data" in (message := pack("chat", records, status=1).err)
    assert advice in message
    assert "left out 1 column: 'rejected'" in pack("completion", records, *advice.split()).err
    assert learned() == ["good<|im_end|>"]


def test_a_conversation_beside_a_preference_pair_is_held_against_it(pack):
    pair = {"chosen": [user("q"), assistant("good")], "rejected": [user("q"), assistant("bad")]}
    result = pack("chat", [{"messages": [user("q"), assistant(reply)], **pair} for reply in ("good", "bad", "other")])
    assert counts(result) == {"unwanted": (1, 2), "chosen_left_out": (1, 3)}
    assert learned() == ["good<|im_end|>", "other<|im_end|>"]


@pytest.mark.parametrize(
    ("template", "record"),
    [
        ("chat", lambda reply: {"messages": [user("q"), assistant(reply)]}),
        ("completion", lambda reply: {"prompt": [user("q")], "completion": [assistant(reply)]}),
        ("completion", lambda reply: {"prompt": "q\n", "completion": reply}),
        ("alpaca", lambda reply: {"instruction": "q", "output": reply}),
    ],
)
@pytest.mark.parametrize(("column", "good", "bad"), [("label", True, False), ("kto_tag", 1, 0), ("weight", 1.0, 0.0)])
def test_a_reply_that_is_marked_as_bad_is_dropped_and_counted(pack, template, record, column, good, bad):
    result = pack(template, [record("good") | {column: good}, record("bad") | {column: bad}])
    assert counts(result) == {"unwanted": (1, 2)}
    assert "1 of 2 samples dropped: marked" in result.err
    assert [text[:4] for text in learned()] == ["good"]


def test_a_label_that_is_a_class_can_be_kept(pack):
    with open("data.csv", "w", newline="") as file:
        csv.writer(file).writerows([("prompt", "completion", "label"), *(("q\n", "a", x) for x in (1, 0, False))])
    assert counts(pack("completion", "data.csv")) == {"unwanted": (1, 3), "label_zero": (1, 2)}
    assert counts(pack("completion", "data.csv", "--column", "kto_tag=label")) == {"unwanted": (2, 2)}
    assert counts(pack("completion", "data.csv", "--column", "label=")) == {}
    assert counts(pack("text", "data.csv", "--column", "text=prompt")) == {}


def test_notes_are_shown_where_a_handler_follows_the_template(cli, tokenizer):
    data = write_jsonl("data.jsonl", [{"messages": [user("q"), assistant("a", reasoning="so")]}])
    handlers = [{"type": "ChatDataHandler"}, {"type": "take", "n": 1}, {"type": "PackingHandler", "seq_length": 64}]
    config = write_config({"path": "json", "data_files": data, "handler": handlers})
    assert "1 of 1 sample kept, without reasoning" in cli("pack", "--config", config, "--tokenizer", tokenizer).err


def test_start_and_end_tokens_in_the_text_are_not_doubled(pack):
    pack("text", [{"text": text} for text in ("a task", "<s>a task</s>", "<s>a task</s>\n")])
    assert texts("packed_data") == [("<s>a task</s>", "a task</s>")] * 3
    pack("completion", [{"prompt": "<s>q\n", "completion": "a</s>"}])
    assert texts("packed_data") == [("<s>q\na</s>", "a</s>")]


def test_the_shared_cases(pack, shared):
    def case(name, template="chat", tokenizer="HuggingFaceTB/SmolLM2-135M-Instruct", **options):
        return pack(template, shared / "cases" / f"{name}.jsonl", tokenizer=tokenizer, **options)

    for name, template, expected in [
        ("loss_weight", "chat", "4"),
        ("function_call", "chat", '{"name": "clock", "arguments": {"city": "Oslo"}}<|im_end|>It is nine.'),
        ("typed_parts", "chat", "Hello."),
        ("conv_prompt_completion", "completion", "Blue."),
    ]:
        assert (case(name, template).err, learned()) == ("", [f"{expected}<|im_end|>"])
    assert "preference data" in case("dpo_history", status=1).err
    assert counts(case("reasoning_dropped")) == {"reasoning_left_out": (1, 1)}
    assert "half of a surrogate pair in 1 record" in case("surrogate_sft", "alpaca").err
    assert learned()[1] == " Yay \ufffd<|im_end|>"
    case("bos_text", "text", "FacebookAI/roberta-base")
    assert [text for text, _ in texts("packed_data")] == ["<s>Rain fell all day.</s>", "<s>Sun came out.</s>"]
    pack("chat", shared / "cases" / "tool_null.jsonl")
    assert '{"room": "west", "owner": null}' in learned()[0]

import gzip
import json
from datetime import datetime
from pathlib import Path

import datasets
import pytest

from tests import packing_support
from tests.packing_support import ALPACA, contents, texts, tokenized, write_config, write_jsonl

tokenizer, in_private_folder = packing_support.tokenizer, packing_support.in_private_folder


@pytest.fixture
def pack(cli, tokenizer):
    def call(data, template, *options, status=0):
        settings = ["--tokenizer", tokenizer, "--seq-length", 1024, "--planner", "in-order", "--out", "out"]
        return cli("pack", data, "--template", template, *settings, "--overwrite", *options, status=status)

    return call


def learned():
    return [labels.removesuffix("</s>").strip() for _, labels in texts("out")]


def test_the_report_accounts_for_every_sample_and_gives_the_fill_and_the_bound(cli):
    tokenized([6, 0, 1, 6, 20, 4]).save_to_disk("saved")
    before = contents(Path("saved"))
    result = cli("pack", "saved", "--seq-length", 10, "--out", "out")
    report = " ".join(result.out.split())
    assert "Wrote 2 rows to out" in report and "samples 6 dropped: empty 1 tokenized 5, with 37 tokens" in report
    assert "Keep the keys that steer training" in report and "no others" not in report
    assert "dropped: too long 1, losing 20 tokens written 3, with 16 tokens fill 80.00%" in report
    assert "lower bound 2 rows; this plan has 0 more" in report and "losing 1 token " in report
    assert [line.rpartition(" ")[2] for line in result.err.splitlines()] == ["2", "3", "5"]
    assert contents(Path("saved")) == before
    cli("verify", "out")
    assert "--overwrite" in cli("pack", "saved", "--seq-length", 10, "--out", "out", status=1).err
    assert "packed already" in cli("pack", "out", "--seq-length", 10, status=1).err


@pytest.mark.parametrize("name", ["a.json", "a [1].jsonl", "a.jsonl.gz", "a.csv", "a.tsv", "a.parquet", "saved"])
def test_every_format_gives_the_same_samples(pack, name):
    outputs = ["007", "None", "4.50", 'a, "b"\nc']
    records = [{"instruction": "Say it.", "input": "", "output": output} for output in outputs]
    dataset = datasets.Dataset.from_list(records)
    {
        "json": lambda: Path(name).write_text(json.dumps(records, indent=2)),
        "jsonl": lambda: write_jsonl(name, records),
        "gz": lambda: Path(name).write_bytes(gzip.compress(Path(write_jsonl("plain", records)).read_bytes())),
        "csv": lambda: dataset.to_csv(name),
        "tsv": lambda: dataset.to_csv(name, sep="\t"),
        "parquet": lambda: dataset.to_parquet(name),
        "saved": lambda: dataset.save_to_disk(name),
    }[name.rpartition(".")[2]]()
    pack(name, "alpaca")
    assert learned() == outputs


@pytest.mark.parametrize("header", ["Instruction;Output", "instruction \toutput", "instruction, output"])
def test_tables_as_spreadsheets_save_them(pack, header):
    separator = header.lower().removeprefix("instruction").removesuffix("output").lstrip(" ")
    Path("a.csv.gz").write_bytes(gzip.compress(f"\ufeff{header}\r\nSay it.{separator}007\r\n".encode()))
    pack("a.csv.gz", "alpaca")
    assert learned() == ["007"]


def test_a_row_with_too_many_cells_is_refused(pack):
    Path("a.csv").write_text("instruction,output\nAdd 2, then 3.,5\n")
    assert "a.csv: line 2: 3 cells under a header of 2" in pack("a.csv", "alpaca", status=1).err


def test_half_of_a_surrogate_pair_is_replaced_and_counted(pack):
    write_jsonl("a.jsonl", [{"instruction": "Cheer.", "output": output} for output in ("Hi", "Yay \ud83d")])
    assert "'output' holds half of a surrogate pair in 1 record" in pack("a.jsonl", "alpaca").err
    assert learned() == ["Hi", "Yay \ufffd"]


def test_a_dotted_name_reads_a_nested_field(pack, cli):
    write_jsonl("a.jsonl", [{"instruction": "Add.", "meta": {"answer": "5", "ids": [5, 6]}}])
    pack("a.jsonl", "alpaca", "--column", "output=meta.answer")
    assert learned() == ["5"]
    typo = pack("a.jsonl", "alpaca", "--column", "output=meta.answer", "--column", "input=meta.inptu", status=1)
    assert "no record has 'meta.inptu'" in typo.err
    cli("pack", "a.jsonl", "--seq-length", 2, "--column", "input_ids=meta.ids", "--column", "labels=meta.ids")
    assert datasets.load_from_disk("packed_data")[0]["input_ids"] == [5, 6]


def test_a_tool_call_reaches_the_chat_template_as_it_was_written(pack):
    calls = [[{"room": "west", "owner": None}], [{"when": "2020-01-02", "room": 7, "share": 1.0}]]
    turns = [
        [{"role": "user", "content": "Go.", "tool_calls": None}, {"role": "assistant", "tool_calls": c}] for c in calls
    ]
    pack(write_jsonl("a.jsonl", [{"messages": messages} for messages in turns]), "chat")
    assert learned() == [f"<call>{json.dumps(call)}</call><|im_end|>" for call in calls]


def test_the_keys_that_parquet_adds_do_not_reach_the_chat_template(pack):
    turns = [[{"role": "user", "content": "Go."}, {"role": "assistant", "tool_calls": [{key: 1}]}] for key in "ab"]
    datasets.Dataset.from_list([{"messages": messages} for messages in turns]).to_parquet("a.parquet")
    pack("a.parquet", "chat")
    assert learned() == [f'<call>[{{"{key}": 1}}]</call><|im_end|>' for key in "ab"]


def test_a_missing_column_is_an_error_until_it_is_named(pack):
    write_jsonl("a.jsonl", [{"instruction": "Add.", "inputs": "2 and 3", "response": "5"}])
    assert "a.jsonl: there is no column 'output'" in pack("a.jsonl", "alpaca", status=1).err
    assert "--column input=inputs" in pack("a.jsonl", "alpaca", "--column", "output=response").err
    assert learned() == ["5"]


def test_a_column_that_is_given_before_its_field_is_turned_round(pack, cli):
    write_jsonl("a.jsonl", ALPACA)
    assert "did you mean --column input=Text?" in pack("a.jsonl", "alpaca", "--column=Text=input", status=2).err
    assert "did you mean --column context=Text?" in cli("prepare", "a.jsonl", "--column=Text=context", status=2).err


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_one_line_names_every_column_that_is_left_out(pack, name):
    records = [{"id": 1, "instruction": "Translate.", "word": "kiln", "output": "oven", "history": [["Hi.", "Hi."]]}]
    write_jsonl(name, records) if name == "a.jsonl" else datasets.Dataset.from_list(records).to_parquet(name)
    advice = "to use one as the input, pass --column input=NAME"
    assert pack(name, "alpaca").err == f"warning: left out 3 columns: 'id', 'word', 'history'; {advice}\n"
    assert pack(name, "alpaca", "--column", "input=word").err == "warning: left out 2 columns: 'id', 'history'\n"
    assert "kiln" in texts("out")[0][0]
    write_jsonl("b.jsonl", [{"id": 1, "instruction": "Translate.", "output": "oven"}])
    assert pack("b.jsonl", "alpaca").err == f"warning: left out 1 column: 'id'; {advice}\n"


def test_a_column_that_is_switched_off_gets_no_notice(pack):
    write_jsonl("a.jsonl", [{"instruction": "Add.", "input": "two and three", "output": "5"}])
    assert pack("a.jsonl", "alpaca", "--column", "input=").err == ""


@pytest.mark.parametrize(
    ("template", "record"),
    [
        ("text", lambda text: {"text": f"<s>{text}</s>"}),
        ("alpaca", lambda text: {"instruction": text, "output": "40</s>"}),
        ("chat", lambda text: {"messages": [{"human": text, "assistant": "40"}]}),
    ],
)
def test_text_that_becomes_a_special_token_is_counted(pack, template, record):
    data = write_jsonl("a.jsonl", map(record, ["It is <b>40</b>.", "It is <s>50</s> 40."]))
    assert pack(data, template, "--json").json["outcomes"] == {
        "special_token": {"samples": 1, "tokens_lost": 0, "first_record": 2}
    }


def test_turns_saved_as_pairs(pack):
    pairs = [
        {"system": "Be brief.", "human": "Name a colour.", "assistant": "Red."},
        {"assistant": "Loud.", "human": "Another.", "weight": 0},
        {"user": "Again.", "assistant": "Blue."},
    ]
    write_jsonl("a.jsonl", [{"conversation": pairs}])
    for options in (["--column", "messages=conversation"], []):
        assert pack("a.jsonl", "chat", *options).err == ""
        assert learned() == ["Red.<|im_end|>Blue.<|im_end|>"]
        assert "user\nAnother.<|im_end|>\n<|im_start|>assistant\nLoud." in texts("out")[0][0]


def test_a_record_with_tools_gets_the_tool_use_template_as_in_transformers(cli, tokenizer):
    from transformers import AutoTokenizer

    from bridge.tokenizers.definition import load_tokenizer

    peer = AutoTokenizer.from_pretrained(tokenizer)
    peer.chat_template = {"default": peer.chat_template, "tool_use": "{{ tools | tojson }}" + peer.chat_template}
    peer.save_pretrained("two")
    turns = [{"role": "user", "content": "Time?"}, {"role": "assistant", "content": "Noon."}]
    toolsets = [[{"name": "clock"}], None]
    data = write_jsonl("a.jsonl", [{"messages": turns, "tools": tools} for tools in toolsets])
    cli("pack", data, "--template", "chat", "--tokenizer", "two", "--seq-length", 999, "--planner", "in-order")
    expected = [peer.apply_chat_template(turns, tools=tools, tokenize=False) for tools in toolsets]
    assert [text for text, _ in texts("packed_data")] == expected and "clock" in expected[0]
    assert load_tokenizer("two").fingerprint == load_tokenizer(tokenizer).fingerprint


def test_padded_tokens_are_counted(cli):
    write_jsonl("a.jsonl", [{"input_ids": [5, 6, 7], "attention_mask": [1, last, last]} for last in (0, 1)])
    assert "padding in 1 of 2 samples" in cli("pack", "a.jsonl", "--seq-length", 4, "--column", "labels=input_ids").err


def test_tokens_without_labels_can_serve_as_their_own(cli):
    write_jsonl("a.jsonl", [{"input_ids": [5, 6, 7]}])
    assert "no column 'labels'" in cli("pack", "a.jsonl", "--seq-length", 4, status=1).err
    cli("pack", "a.jsonl", "--seq-length", 4, "--column", "labels=input_ids")
    assert datasets.load_from_disk("packed_data")[0]["labels"] == [6, 7, -100, -100]


def test_share_gpt_and_turns_with_differing_keys(pack):
    turns = [{"from": "human", "value": "2+3?"}, {"from": "gpt", "value": "5", "weight": 1}]
    pack(write_jsonl("a.jsonl", [{"conversations": turns}, {"conversations": turns[:1]}]), "chat")
    assert learned() == ["5<|im_end|>"]


def test_a_turns_timestamp_does_no_harm(pack):
    def record(time):
        return {"messages": [{"role": role, "content": "5", "timestamp": time} for role in ("user", "assistant")]}

    datasets.Dataset.from_list([record(datetime(2024, 5, 1))]).to_parquet("a.parquet")
    for data in ("a.parquet", write_jsonl("a.jsonl", [record("2024-05-01T10:00:00")])):
        pack(data, "chat")
        assert learned() == ["5<|im_end|>"]


def test_squad_takes_the_flags_that_its_warnings_name(cli, tokenizer):
    Path("sheet.csv").write_text(
        "context,question,answer\nIt is red.,Colour?,red\nIt is red.,Size?,NONE\nIt is red.,Age?,\n"
    )
    flags = ["--tokenizer", tokenizer, "--seq-length", 1024, "--out", "out", "--planner", "in-order"]
    flags += ["--no-answer-text", "NONE", "--blank-answer", "unlabelled"]
    assert "1 of 3 samples dropped: empty" in cli("pack", "sheet.csv", "--template", "squad", *flags).err
    assert learned() == ["red", "unanswerable"]
    assert "go with the squad template" in cli("pack", "sheet.csv", "--template", "text", *flags, status=2).err


def test_squad_from_a_file_and_from_a_config(pack, cli, tokenizer):
    answer = {"text": "red", "answer_start": 6}
    questions = [
        {"id": "1", "question": "Colour?", "answers": [{"text": "", "answer_start": -1}, answer]},
        {"id": "2", "question": "Size?", "answers": [], "is_impossible": True},
        {"id": "3", "question": "Unlabelled?"},
    ]
    article = {"title": "t", "paragraphs": [{"context": "It is red.", "qas": questions}]}
    Path("dev.json").write_text(json.dumps({"data": [article]}))
    assert "1 of 3 samples dropped: empty" in pack("dev.json", "squad").err
    assert learned() == ["red", "unanswerable"]
    assert "Context: It is red.\n\nQuestion: Colour?\n\nAnswer: red</s>" in texts("out")[0][0]

    rows = [("Colour?", ["red"]), ("Size?", [])]
    write_jsonl("flat.jsonl", [{"context": "It is red.", "question": q, "answers": {"text": a}} for q, a in rows])
    handlers = [{"type": "SquadInstructDataHandler"}, {"type": "PackingHandler", "seq_length": 1024}]
    rename = {"type": "rename_column", "original_column_name": "context", "new_column_name": "passage"}
    for name, earlier in (("dev.json", []), ("flat.jsonl", []), ("flat.jsonl", [rename])):
        config = write_config({"path": "json", "data_files": name, "handler": earlier + handlers})
        cli("pack", "--config", config, "--tokenizer", tokenizer, "--overwrite")
        assert sorted(texts("packed_data")) == sorted(texts("out"))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "either DATA or --config"),
        ("--config c.yaml --template text", 2, "go with DATA"),
        ("a.jsonl", 2, "--seq-length"),
        ("a.jsonl --seq-length 8 --template alpacca", 2, "did you mean 'alpaca'"),
        ("a.jsonl --seq-length 8 --template alpaca", 2, "pass --tokenizer"),
        ("a.jsonl --seq-length 8 --mode truncate --planner optimal", 2, "no effect"),
        ("a.jsonl --seq-length 8", 1, "pass --template"),
        ("absent.json --seq-length 8", 1, "does not exist"),
        ("broken.json --seq-length 8", 1, "broken.json"),
        ("empty.json --seq-length 8", 1, "no records"),
    ],
)
def test_bad_usage_and_bad_data(cli, arguments, status, message):
    write_jsonl("a.jsonl", ALPACA)
    Path("broken.json").write_text('[{"text": "a"}, {"te')
    Path("empty.json").touch()
    assert message in cli("pack", *arguments.split(), status=status).err
    assert not Path("packed_data").exists()


def test_inspect_marks_what_counts_and_shows_text_as_text(pack, cli):
    pack(write_jsonl("a.jsonl", [{"prompt": "Q\x1b[2J:", "completion": "yes"}] * 2), "completion")
    shown = cli("inspect", "out").out
    assert shown.count("no loss  <s>Q\\x1b[2J:\n  loss     yes</s>\n") == 2 and "Padding: " in shown
    parts = cli("inspect", "out", "--json").json["samples"][1]["parts"]
    assert [(part["in_loss"], part["text"]) for part in parts] == [(False, "<s>Q\x1b[2J:"), (True, "yes</s>")]
    assert "no row 1" in cli("inspect", "out", "--row", 1, status=1).err


def test_inspect_shows_ids_where_the_tokenizer_is_unknown(cli):
    cli("pack", write_jsonl("a.jsonl", [{"input_ids": [5, 6, 7], "labels": [-100, 6, 7]}]), "--seq-length", 3)
    assert "no loss  5\n  loss     6 7\n" in cli("inspect", "packed_data").out


def test_real_instruction_data_with_a_real_tokenizer(cli, shared):
    source = shared / "data/alpaca_math.json"
    options = ["--template", "alpaca", "--tokenizer", "openai-community/gpt2", "--seq-length", 1024, "--json"]
    result = cli("pack", source, *options, "--out", "out").json
    assert (result["samples"], result["outcomes"]["empty"]["samples"], result["packed_samples"]) == (3260, 3, 3257)
    outputs = [record["output"] for record in json.loads(source.read_bytes())]
    expected = sorted(f"{output.lstrip(' ')}<|endoftext|>" for output in outputs if output.strip())
    assert sorted(labels.lstrip(" ") for _, labels in texts("out")) == expected


def test_a_folders_tables_keep_their_text_and_its_unread_files_are_counted(pack):
    Path("data").mkdir()
    Path("data/train.csv").write_text("instruction,input,output\nAgent?,N/A,007\n")
    Path("data/more.csv").write_text("instruction,input,output\nZip?,None,02134\n")
    assert "left out 1 of 2 files" in pack("data", "alpaca").err
    assert learned() == ["007"]
    assert "N/A" in texts("out")[0][0]


def test_a_column_that_a_config_renames_stays_text(cli, tokenizer):
    Path("data.csv").write_text("instruction,code\nAgent?,007\n")
    handlers = [
        {"type": "rename_column", "original_column_name": "code", "new_column_name": "output"},
        {"type": "AlpacaInstructDataHandler"},
        {"type": "PackingHandler", "seq_length": 1024},
    ]
    config = write_config({"type": "HFDataLoader", "path": "csv", "data_files": "data.csv", "handler": handlers})
    cli("pack", "--config", config, "--tokenizer", tokenizer, "--out", "out")
    assert learned() == ["007"]
    Path("mine.py").write_text("class AlpacaInstructDataHandler: pass")
    assert "auto_register" in cli("pack", "--config", config, "--register_path", ".", status=2).err


def test_a_bare_quote_is_text_and_a_byte_order_mark_is_not_text(pack):
    Path("data.tsv").write_text('instruction\toutput\nInch?\t"open\nMid\tkept\nEnd\tclose" x\n')
    pack("data.tsv", "alpaca")
    assert learned() == ['"open', "kept", 'close" x']
    Path("data.txt").write_text("the sum", "utf-8-sig")
    pack("data.txt", "text")
    assert learned() == ["the sum"]


def test_labels_that_come_shifted_keep_their_end_token(cli):
    datasets.Dataset.from_dict({"input_ids": [[1, 5, 6, 7]], "labels": [[-100, 6, 7, 2]]}).save_to_disk("saved")
    cli("pack", "saved", "--seq-length", 4, "--out", "out")
    assert packing_support.unpacked("out") == [([1, 5, 6, 7], [-100, 6, 7, 2])]
    assert "no splits" in cli("pack", "saved", "--split", "test", "--seq-length", 4, status=2).err


def test_tool_calls_that_the_template_would_lose_are_an_error(cli):
    folder = packing_support.save_tokenizer(Path("tokenizer"))
    (folder / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}</s>{% endfor %}")
    turns = [
        {"role": "user", "content": "Sum?"},
        {"role": "assistant", "content": "so", "tool_calls": [{"name": "add"}]},
    ]
    options = ["--template", "chat", "--tokenizer", folder, "--seq-length", 99]
    assert "tool_calls" in cli("pack", write_jsonl("chat.jsonl", [{"messages": turns}]), *options, status=1).err

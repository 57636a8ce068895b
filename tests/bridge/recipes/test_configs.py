import copy
import random
import shutil
from pathlib import Path

import datasets
import pytest
import yaml

from squad_data.commands import run
from tests.packing_support import ALPACA, texts, tokenized, unpacked, write_config, write_jsonl

PACKING = {"type": "PackingHandler", "seq_length": 1024}


@pytest.fixture
def old(tokenizer):
    block = {"type": "LlamaTokenizer", "vocab_file": str(tokenizer / "tokenizer.json"), "pad_token": "<unk>"}
    alpaca = {"type": "AlpacaInstructDataHandler", "seq_length": 1024, "tokenizer": block, "is_dynamic": False}
    return {
        "type": "CommonDataLoader",
        "path": "json",
        "data_files": write_jsonl("alpaca.jsonl", ALPACA),
        "shuffle": False,
        "packing": "pack",
        "handler": [
            {**alpaca, "prompt_key": "conversations", "output_columns": ["input_ids", "labels"]},
            {**PACKING, "output_columns": ["input_ids", "labels", "actual_seq_len"]},
        ],
        "adaptor_config": {"compress_mask": True},
        "column_names": ["input_ids", "labels", "loss_mask", "position_ids", "attention_mask"],
    }


@pytest.fixture
def new():
    block = {"trust_remote_code": True, "padding_side": "right"}
    return {
        "type": "HFDataLoader",
        "load_func": "load_dataset",
        "path": "json",
        "data_files": write_jsonl("alpaca.jsonl", ALPACA),
        "split": "train",
        "create_attention_mask": True,
        "create_compressed_eod_mask": False,
        "compressed_eod_mask_length": 128,
        "use_broadcast_data": True,
        "handler": [
            {"type": "take", "n": 8000},
            {"type": "AlpacaInstructDataHandler", "seq_length": 1024, "padding": False, "tokenizer": block},
            {**PACKING, "pack_strategy": "pack"},
        ],
    }


@pytest.fixture
def pack(cli, tokenizer):
    def call(loader, *options, status=0, **top):
        config = write_config(loader, **{"pretrained_model_dir": str(tokenizer), **top})
        return cli("pack", "--config", config, "--overwrite", "--json", *options, status=status)

    return call


def test_both_generations_give_the_same_samples(pack, old, new):
    first, second = pack(old, "--save_path", "old", pretrained_model_dir=None), pack(new, use_legacy=False)
    assert (first.err, second.err) == ("", "")
    assert (first.json["settings"]["max_per_row"], second.json["settings"]["max_per_row"]) == (128, None)
    assert texts("old") == texts("packed_data")
    assert [learned for _, learned in texts("old")] == [" the sum is 5</s>", "你好 👋</s>"]


def test_code_alpaca_has_each_generations_layout(pack, old, new):
    for loader, opening in ((old, "<s>You are an AI programming assistant"), (new, "<s>Below is an instruction")):
        loader["handler"][-2]["type"] = "CodeAlpacaInstructDataHandler"
        pack(loader)
        assert texts("packed_data")[0][0].startswith(opening)


@pytest.mark.parametrize(
    ("in_loader", "in_handler", "release", "evidence"),
    [
        ({}, {}, "1.6", None),
        ({"type": None}, {}, "1.7 or later", None),
        ({"type": "HFDataLoader"}, {}, "1.7 or later", "HFDataLoader"),
        ({"create_attention_mask": True}, {}, "1.7 or later", "create_attention_mask"),
        ({"adaptor_config": {"eod_pad_length": 64}}, {}, "1.7 or later", "eod_pad_length"),
        ({}, {"padding": False}, "1.7 or later", "padding"),
        ({}, {"tokenizer": {"pretrained_model_dir": "x"}}, "1.7 or later", "pretrained_model_dir"),
        ({"type": None}, {"tokenizer": None, "tokenizer_name": "x"}, "1.6", "tokenizer_name"),
    ],
)
def test_the_generation_is_told_by_what_only_one_can_read(
    pack, old, tokenizer, in_loader, in_handler, release, evidence
):
    old["handler"][0] |= {"type": "CodeAlpacaInstructDataHandler", **in_handler}
    # Both generations have `use_legacy`, so it must not count.
    result = pack(old | in_loader, "--tokenizer", tokenizer, use_legacy=False)
    found = result.json["mindformers"]
    assert found["release"] == release
    assert evidence in found["evidence"] if evidence else found["evidence"] is None
    assert (f"{release} is assumed; name yours with --mindformers" in result.err) == (evidence is None)
    assert ("DeepSeek" in texts("packed_data")[0][0]) == (release == "1.6")


def test_an_option_settles_the_generation_and_the_report_gives_its_training_keys(cli, pack, old):
    old["handler"][0]["type"] = "CodeAlpacaInstructDataHandler"
    assert pack(old, "--mindformers", "1.10.0").err == ""
    assert texts("packed_data")[0][0].startswith("<s>Below is")
    assert "such as 1.6" in pack(old, "--mindformers", "new", status=2).err
    for options, said, keys in [
        ((), "1.6, assumed", {"type": "CommonDataLoader", "path": "a: b", "packing": "pack"}),
        (
            ("--mindformers", "2.1"),
            "1.7 or later, since",
            {"type": "HFDataLoader", "dataset_path": "a: b", "create_attention_mask": True},
        ),
    ]:
        report = cli("pack", "--config", "config.yaml", "--out", "a: b", "--overwrite", *options).out
        assert said in report
        assert yaml.safe_load(report.partition("data_loader:")[2]) == {"load_func": "load_from_disk", **keys}


def test_the_compressed_mask_of_1_6_has_a_fixed_length(pack, old):
    old["adaptor_config"]["eod_pad_length"] = 256
    assert [pack(old, *named).json["settings"]["max_per_row"] for named in ((), ("--mindformers", "1.6"))] == [256, 128]


def test_an_ignore_token_is_read_and_written_only_where_the_trainer_masks_by_it(pack, new):
    data = write_jsonl("tokens.jsonl", [{"input_ids": [5, 6, 7], "labels": [-1, -1, 7]}])
    handler = {"type": "PackingHandler", "seq_length": 4, "ignore_token": -1}
    model = {"model_config": {"ignore_token_id": -1}}
    assert "written as -100" in pack({"path": "json", "data_files": data, "handler": [handler]}, model=model).err
    assert datasets.load_from_disk("packed_data")[0]["labels"] == [-100, 7, -100, -100]
    for asked, top, written in (({"ignore_token_id": -1}, {}, -100), ({}, {"model": model}, -1)):
        pack(new | {"handler": [new["handler"][1] | asked]}, **top)
        assert datasets.load_from_disk("packed_data")[0]["labels"][0] == written


def test_base_configs_merge_and_may_not_loop(cli, old):
    Path("bases").mkdir()
    write_config(old, "bases/base.yaml")
    write_config({"packing": "truncate"}, base_config=["bases/base.yaml"])
    assert cli("pack", "--config", "config.yaml", "--json").json["settings"]["mode"] == "truncate"
    write_config(old, "bases/base.yaml", base_config="../config.yaml")
    assert "loops" in cli("pack", "--config", "config.yaml", status=1).err


@pytest.mark.parametrize("key", ["path", "dataset_path"])
def test_a_saved_data_set_with_the_packers_own_settings(pack, key):
    datasets.DatasetDict(train=tokenized([4])).save_to_disk("saved")
    handler = {"type": "PackingHandler", "seq_length": 6, "pad_token": 9, "ignore_token": -1}
    pack({"load_func": "load_from_disk", key: "saved", "handler": [handler]})
    ids = tokenized([4])[0]["input_ids"]
    expected = {"input_ids": [*ids, 9, 9], "labels": [-100, *ids[2:], -100, -100, -100], "actual_seq_len": [4]}
    assert datasets.load_from_disk("packed_data").to_list() == [expected]


@pytest.mark.parametrize(("use_legacy", "padding"), [(True, True), (False, True), (True, False)])
def test_without_packing_each_sample_has_a_row_shifted_by_us_or_the_model(pack, new, use_legacy, padding):
    pack(new, "--planner", "in-order")
    samples = unpacked("packed_data")
    new["handler"][1]["padding"] = padding
    pack({**new, "handler": new["handler"][:2]}, use_legacy=use_legacy)
    for row, (ids, labels) in zip(datasets.load_from_disk("packed_data").to_list(), samples, strict=True):
        room = (1024 + use_legacy - len(ids)) * padding
        labels = [-100, *labels[:-1]] if use_legacy else labels
        assert row == {"input_ids": ids + [1] * room, "labels": labels + [-100] * room}


def test_columns_that_unpacked_rows_leave_out_are_named(pack, new):
    new["handler"][2] = {"type": "add_column", "name": "weight", "column": [1, 2]}
    assert "left out 1 column: 'weight'" in pack(new).err


def test_adgen_renames_and_nothing_more(pack, cli):
    data = write_jsonl("adgen.jsonl", [{"content": "类型#裤", "summary": "好看"}])
    loader = {"path": "json", "data_files": data, "handler": [{"type": "AdgenInstructDataHandler"}], "version": 3}
    pack(loader)
    assert datasets.load_from_disk("packed_data").to_list() == [{"prompt": "类型#裤", "answer": "好看"}]
    assert "类型#裤" in cli("inspect", "packed_data").out
    assert "needs a PackingHandler" in pack(loader, "--planner", "optimal", status=2).err


def test_methods_run_before_between_and_after_and_rows_left_out_are_counted(pack, new):
    write_jsonl("alpaca.jsonl", [{"instruction": "Count.", "output": str(n)} for n in range(20)])
    new["handler"][0]["n"] = 10
    new["handler"].insert(2, {"type": "skip", "n": 4})
    new["handler"] += [{"type": "shuffle"}, {"type": "take", "n": 5}, {"type": "save_to_disk", "dataset_path": "x"}]
    result = pack(new, "--max-per-row", 1)
    assert [result.json[key] for key in ("records", "samples", "planned_rows", "rows")] == [20, 6, 6, 5]
    assert {learned for _, learned in texts("packed_data")} < {f"{n}</s>" for n in range(4, 10)}
    assert "save_to_disk is skipped" in result.err
    assert pack(new, "--max-per-row", 1).json == result.json


def test_the_handlers_own_length_limits_a_sample_and_options_override_the_config(pack, new):
    new["handler"][1]["seq_length"] = 350
    assert pack(new).json["outcomes"]["too_long"]["samples"] == 1
    assert pack(new, "--seq-length", 2000).json["outcomes"] == {}


@pytest.mark.parametrize(
    ("entry", "change", "message"),
    [
        (None, {"handlers": []}, "did you mean 'handler'"),
        (None, {"path": " "}, "`path` is empty"),
        (None, {"data_files": []}, "`data_files` is empty"),
        (None, {"handler": PACKING}, "must be a list"),
        (None, {"handler": [{"n": 1}]}, "has no `type`"),
        (None, {"load_func": "load_from_disc"}, "did you mean 'load_from_disk'"),
        (0, {"type": "tak"}, "did you mean 'take'"),
        (0, {"type": "to_json"}, "unknown handler"),
        (0, {"count": 1}, "take has no setting 'count'"),
        (0, {"type": "LlavaInstructDataHandler"}, "--register-path"),
        (1, {"type": "AlpacaInstructHandler"}, "did you mean 'AlpacaInstructDataHandler'"),
        (1, {"tokenizer_name": "llama2_7b"}, "pass --tokenizer"),
        (1, {"tokenizer": {"eos_token": "<|end|>"}}, "is not in"),
        (2, {"type": "PackHandler"}, "did you mean 'PackingHandler'"),
        (2, {"seq_lenght": 8}, "handler 3: unknown key 'seq_lenght'; did you mean 'seq_length'"),
        (2, {"seq_length": "4k"}, "must be a whole number"),
        (2, {"pack_strategy": "trunc"}, "did you mean 'truncate'"),
    ],
)
def test_mistakes_name_the_place_and_the_fix(pack, new, entry, change, message):
    (new if entry is None else new["handler"][entry]).update(change)
    error = pack(new, status=2).err
    assert message in error and "config.yaml" in error


def test_an_unrelated_key_is_ignored_aloud(pack, new):
    assert "'zzz' means nothing" in pack({**new, "zzz": 1}).err


def test_a_misspelled_section_gets_the_nearest_name(cli):
    Path("config.yaml").write_text("train_datset: {}\n")
    assert "'train_datset'" in cli("pack", "--config", "config.yaml", status=2).err


def test_a_bare_vocabulary_points_to_the_option_which_overrides_it(pack, old, tokenizer):
    old["handler"][0]["tokenizer"]["vocab_file"] = shutil.copy(tokenizer / "tokenizer.json", "tokenizer.model")
    assert "pass --tokenizer" in pack(old, status=2).err
    assert pack(old, "--tokenizer", tokenizer).json["packed_samples"] == 2


def test_the_blocks_end_token_is_used(pack, old, tokenizer):
    old["handler"][0]["tokenizer"]["eos_token"] = "<|im_end|>"
    pack(old)
    assert texts("packed_data")[0][1] == " the sum is 5<|im_end|>"
    assert "'</s>', and not the config's '<|im_end|>'" in pack(old, "--tokenizer", tokenizer).err


def test_a_config_cannot_allow_remote_code(pack, new, tokenizer):
    shutil.copytree(tokenizer, "remote")
    Path("remote/own.py").write_text("open('ran', 'w')\n")
    Path("remote/tokenizer_config.json").write_text('{"auto_map": {"AutoTokenizer": [null, "own.Own"]}}')
    assert "--trust-remote-code" in pack(new, status=1, pretrained_model_dir="remote").err
    assert not Path("ran").exists()


def test_yaml_builds_no_objects(cli):
    Path("config.yaml").write_text("train_dataset: !!python/object/apply:os.mkdir [made]\n")
    assert "not valid YAML" in cli("pack", "--config", "config.yaml", status=1).err
    assert not Path("made").exists()


def test_any_config_gives_a_result_or_our_error(old, new, tokenizer, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    generator = random.Random(0)
    odd = [None, -1, 0, 3, 10**30, 1.5, True, "", "/x/\0", [], [1], [{}], {}, {"a": None}, {1: 2}]
    statuses = set()
    for _ in range(120):
        loader = copy.deepcopy(generator.choice([old, new]))
        entry = generator.choice([loader, *loader["handler"], loader["handler"][-2]["tokenizer"]])
        entry[generator.choice(list(entry))] = generator.choice(odd)
        config = write_config(loader, pretrained_model_dir=str(tokenizer))
        statuses.add(run(["pack", "--config", config, "--overwrite"]))
    assert statuses == {0, 1, 2}

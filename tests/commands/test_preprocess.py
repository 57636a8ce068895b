import hashlib
import json
import struct
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.record_files.speech import Stacking, from_speech
from bridge.record_files.tfrecord import tfrecord_blocks
from bridge.storage.checksums import write_file
from tests.bridge.record_files.records import json_mutations, write_mindrecord

OUT = Path("preprocess_Result")
IDS = np.arange(140).reshape(35, 4)
TINYBERT = {"input_ids": IDS, "input_mask": IDS % 2, "segment_ids": IDS % 3, "label_ids": IDS[:, 0]}
SPEECH = ["preprocess", "speech", "--data_path", "data.json", "--chars_dict_path", "chars.txt"]


pytestmark = pytest.mark.usefixtures("in_new_folder")


def assert_reproduces(reference, out=OUT):
    expected = dict(line.split()[::-1] for line in (reference / "expected.sha256").read_text().splitlines())
    files = [file for file in out.rglob("*") if file.suffix in (".bin", ".npy")]
    assert {str(file.relative_to(out)): hashlib.sha256(file.read_bytes()).hexdigest() for file in files} == expected


def test_tinybert_gives_the_scripts_bytes_from_either_kind_of_record(cli, shared):
    reference = shared / "reference/tinybert"
    OUT.mkdir()
    cli("preprocess", "tinybert", f"--eval_data_dir={reference}", "--schema_dir=", "--dataset_type=tfrecord")
    assert_reproduces(reference)
    stream = bridge.from_tfrecord(reference / "eval.tf_record")
    rows = [{name: array[0] for name, array in batch.arrays.items()} for batch in stream]
    write_mindrecord(Path("eval.mindrecord"), rows, {name: {"type": "int64", "shape": [-1]} for name in stream.names})
    assert "--dataset-type mindrecord" in cli("preprocess", "tinybert", "--eval_data_dir=.", status=1).err
    cli("preprocess", "tinybert", "--eval_data_dir=.", "--dataset_type=mindrecord", "--result_path=mind")
    assert_reproduces(reference, Path("mind"))


def test_mass_gives_the_scripts_bytes(cli, shared):
    cli("preprocess", "mass", "--test_dataset", shared / "reference/mass/test.tfrecord")
    assert_reproduces(shared / "reference/mass")


def test_speech_gives_the_scripts_bytes(cli, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(shared / "reference/speech")
    cli(*SPEECH, "--result_path", tmp_path / "out")
    assert_reproduces(shared / "reference/speech", tmp_path / "out")


def test_tinybert_counts_dropped_rows_or_keeps_them(cli):
    write_file("eval.tf_record", tfrecord_blocks(TINYBERT))
    # What the run script passes for an empty schema.
    arguments = ["preprocess", "tinybert", "--eval_data_dir=.", f"--schema_dir={Path.cwd()}"]
    assert "dropped the last 3 rows" in cli(*arguments).err
    assert np.load(OUT / "label_ids.npy").shape == (1, 32, 1)
    assert cli(*arguments, "--remainder=pad", "--batch_size=8", "--overwrite", "--json").json["batches"] == 5
    assert bridge.read_export(OUT)["input_ids"].tolist() == IDS.tolist()


def test_tinybert_labels_are_scalars_where_the_schema_says_so(cli):
    write_file("eval.tf_record", tfrecord_blocks(TINYBERT))
    columns = {name: {"type": "int64", "rank": array.ndim - 1} for name, array in TINYBERT.items()}
    Path("schema.json").write_text(json.dumps({"columns": columns}))
    cli("preprocess", "tinybert", "--eval_data_dir=eval.tf_record", "--schema_dir=schema.json")
    assert np.load(OUT / "label_ids.npy").tolist() == [IDS[:32, 0].tolist()]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"input_ids": IDS}, "eval.tf_record, record 0 has no column 'input_mask'"),
        ({**TINYBERT, "input_ids": np.where(IDS == 21, 2**31, IDS)}, "record 5: column 'input_ids' has the value 2147"),
    ],
)
def test_tinybert_names_a_bad_record_and_writes_nothing(cli, arrays, message):
    write_file("eval.tf_record", tfrecord_blocks(arrays))
    assert message in cli("preprocess", "tinybert", "--eval_data_dir=.", status=1).err
    assert [file.name for file in Path().iterdir()] == ["eval.tf_record"]


def test_mass_takes_flags_over_its_config(cli):
    write_file("test.tfrecord", tfrecord_blocks({"src": IDS, "src_padding": IDS % 2, "target": -IDS}))
    Path("mass.yaml").write_text("test_dataset: test.tfrecord\nbatch_size: 5\nresult_path: a\n---\nbatch_size: help\n")
    assert "works only with 1" in cli("preprocess", "mass", "--config_path=mass.yaml").err
    assert np.fromfile("a/target_eos_ids/gigaword_bs_5_6.bin", "<i4").tolist() == (-IDS[30:]).ravel().tolist()
    cli("preprocess", "mass", "--config_path=mass.yaml", "--batch_size=1", "--result_path=b")
    assert len(list(Path("b/00_source_eos_ids").iterdir())) == 35
    assert "--test-dataset" in cli("preprocess", "mass", status=2).err


def corpus(feat="feats.ark:2", frames=5, tokenid="3 0"):
    matrix = b"\0BFM " + struct.pack("<bibi", 4, 5, 4, 1) + np.arange(1, 6, dtype="<f4").tobytes()
    Path("feats.ark").write_bytes(b"u " + matrix)
    Path("chars.txt").write_text("<unk> 0\n<sos> 1\n<eos> 2\n\u2028 3\n", "utf-8-sig", newline="\r\n")
    sides = {"z": ("feats.ark:2", 5, "3"), "a": (feat, frames, tokenid)}
    utterances = {
        name: {
            "input": [{"feat": at, "shape": [rows, 1]}],
            "output": [{"tokenid": ids, "shape": [len(ids.split()), 4]}],
        }
        for name, (at, rows, ids) in sides.items()
    }
    Path("data.json").write_text(json.dumps({"utts": utterances}))
    return {"utts": utterances}


def test_speech_stacks_frames_and_keeps_file_order(cli):
    corpus()
    cli(*SPEECH, "--lfr_m=3", "--lfr_n=2", "--seq_length=4", "--batch_size=3", "--remainder=pad")
    found = {name: np.asarray(array).tolist() for name, array in bridge.read_export(OUT).items()}
    assert found["source_eos_features"][0] == [[1, 2, 3], [3, 4, 5], [5, 5, 5], [0, 0, 0]]
    assert found["source_eos_mask"][0] == [1, 1, 1, 0]
    assert (found["target_sos_ids"], found["target_sos_mask"]) == ([[1, 3, 2], [1, 3, 0]], [[1, 1, 0], [1, 1, 1]])
    assert (found["target_eos_ids"], found["target_eos_mask"]) == ([[3, 2, -1], [3, 0, 2]], [[1, 1, 0], [1, 1, 1]])
    assert (OUT / "utterance_ids.jsonl").read_text() == '"z"\n"a"\n'


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"tokenid": "3 4"}, "unknown token id 4"),
        ({"tokenid": "-1"}, "unknown token id -1"),
        ({"frames": 6}, "data.json and the archive disagree"),
        ({"feat": "touch ran |"}, "commands are never run"),
        ({"feat": "absent.ark:2"}, "cannot read absent.ark"),
        ({"feat": "feats.ark:3"}, "not the start of a Kaldi matrix"),
    ],
)
def test_speech_names_a_bad_utterance_and_writes_nothing(cli, fault, message):
    corpus(**fault)
    error = cli(*SPEECH, status=1).err
    assert "data.json, utterance 'a': " in error and message in error
    assert {file.name for file in Path().iterdir()} == {"data.json", "feats.ark", "chars.txt"}


def test_speech_refuses_a_long_or_repeated_utterance(cli):
    document = corpus()
    assert "utterance 'z': its 5 frames make 2 rows, over 1" in cli(*SPEECH, "--seq-length=1", status=1).err
    Path("data.json").write_text(json.dumps(document).replace('"z"', '"a"'))
    assert "'a' stands twice" in cli(*SPEECH, status=1).err


def test_any_data_json_gives_a_result_or_our_error():
    outcomes = set()
    for document in json_mutations(corpus()):
        Path("data.json").write_text(json.dumps(document))
        try:
            arrays = from_speech("data.json", "chars.txt", Stacking(4, 3, 8), 1).arrays()
            outcomes.add(len(arrays["utterance_id"]) == len(document["utts"]))
        except bridge.DataError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}

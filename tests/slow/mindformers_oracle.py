"""Run by an interpreter that has MindFormers 1.6: JOB.json in, RESULT.json out."""

import json
import sys
from pathlib import Path

import datasets
from mindformers.dataset.dataloader.common_dataloader import CommonDataLoader
from mindformers.dataset.handler import build_data_handler

COLUMNS = ["input_ids", "labels", "loss_mask", "position_ids", "attention_mask"]


def loaded(path, compress):
    dataset = CommonDataLoader(
        path=path,
        load_func="load_from_disk",
        packing="pack",
        column_names=COLUMNS,
        adaptor_config={"compress_mask": compress},
    )
    rows = list(dataset.create_dict_iterator(num_epochs=1, output_numpy=True))
    return {name: [row[name].tolist() for row in rows] for name in COLUMNS}


def packed(samples, **settings):
    handler = build_data_handler({"type": "PackingHandler", **settings}, packing="pack")
    return handler.handle(datasets.Dataset.from_dict(samples))[:]


def rendered(records):
    alpaca = build_data_handler({"type": "AlpacaInstructDataHandler"})
    code = build_data_handler({"type": "CodeAlpacaInstructDataHandler"})
    return {
        "alpaca": [alpaca.gen_prompt(alpaca.format_func(record)) for record in records],
        "deepseek-coder": [[turn["value"] for turn in code.format_func(record)["conversations"]] for record in records],
    }


job = json.loads(Path(sys.argv[1]).read_text())
result = {
    "datasets": datasets.__version__,
    "compressed": loaded(job["packed"], True),
    "dense": loaded(job["packed"], False),
    "truncated": loaded(job["truncated"], True),
    "in-order": packed(job["samples"], seq_length=job["length"]),
    "shuffled": packed(job["samples"], seq_length=job["length"], dataset_shuffle=True, seed=7),
    "rendered": rendered(job["records"]),
    "records": datasets.load_from_disk(job["saved"]).to_list(),
}
Path(sys.argv[2]).write_text(json.dumps(result))

"""The steps of MindFormers' packing script, which is not part of its wheel: `packing.py SOURCE TARGET LENGTH`."""

import sys

from mindformers.dataset.dataloader.common_dataloader import CommonDataLoader
from mindformers.dataset.handler import build_data_handler

source, target, length = sys.argv[1:]
dataset = CommonDataLoader.load_dataset(path=source, load_func="load_from_disk")
handler = build_data_handler({"type": "PackingHandler", "seq_length": int(length)}, packing="pack")
handler.handle(dataset).save_to_disk(target)

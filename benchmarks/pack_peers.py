"""The packers that `pack` is measured against, each run by an interpreter that has it: PEER SOURCE TARGET LENGTH."""

import sys


def trl(source, target, length):
    from datasets import load_from_disk
    from trl import pack_dataset

    pack_dataset(load_from_disk(source), length, strategy="bfd").save_to_disk(target)


def mindformers(source, target, length):
    """The steps of its preprocessing script, which is not part of its wheel."""
    from mindformers.dataset.dataloader.common_dataloader import CommonDataLoader
    from mindformers.dataset.handler import build_data_handler

    dataset = CommonDataLoader.load_dataset(path=source, load_func="load_from_disk")
    handler = build_data_handler({"type": "PackingHandler", "seq_length": length}, packing="pack")
    handler.handle(dataset).save_to_disk(target)


if __name__ == "__main__":
    peer, source, target, length = sys.argv[1:]
    {"trl": trl, "mindformers": mindformers}[peer](source, target, int(length))

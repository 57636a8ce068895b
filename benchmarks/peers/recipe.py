"""The peer: question-answering features the usual Hugging Face way, with a batched `datasets.map` in two processes.

python -m benchmarks.peers.recipe DATA TOKENIZER OUT
"""

import json
import sys

from transformers import AutoTokenizer


def features(batch, tokenizer, padding="max_length"):
    encoded = tokenizer(
        [question.strip() for question in batch["question"]],
        batch["context"],
        truncation="only_second",
        max_length=384,
        stride=128,
        padding=padding,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )
    starts, ends = [], []
    owners, all_offsets = encoded.pop("overflow_to_sample_mapping"), encoded.pop("offset_mapping")
    for row, (owner, offsets) in enumerate(zip(owners, all_offsets, strict=True)):
        begin, end = batch["start"][owner], batch["end"][owner]
        sequences = encoded.sequence_ids(row)
        first, last = sequences.index(1), len(sequences) - 1 - sequences[::-1].index(1)
        if offsets[first][0] > begin or offsets[last][1] < end:
            first = last = 0
        else:
            while offsets[first][1] <= begin:
                first += 1
            while offsets[last][0] >= end:
                last -= 1
        starts.append(first)
        ends.append(last)
    return {**encoded, "start_positions": starts, "end_positions": ends}


def read_columns(data):
    with open(data, encoding="utf-8") as file:
        paragraphs = [paragraph for article in json.load(file)["data"] for paragraph in article["paragraphs"]]
    pairs = [(paragraph["context"], qa) for paragraph in paragraphs for qa in paragraph["qas"]]
    answers = [qa["answers"][0] for _, qa in pairs]
    return {
        "context": [context for context, _ in pairs],
        "question": [qa["question"] for _, qa in pairs],
        "start": [answer["answer_start"] for answer in answers],
        "end": [answer["answer_start"] + len(answer["text"]) for answer in answers],
    }


def main(data, tokenizer_name, out):
    from datasets import Dataset  # PyTorch's environment, which uses the functions above, lacks it.

    examples = Dataset.from_dict(read_columns(data))
    mapped = examples.map(
        features,
        fn_kwargs={"tokenizer": AutoTokenizer.from_pretrained(tokenizer_name, local_files_only=True)},
        batched=True,
        num_proc=2,
        remove_columns=examples.column_names,
        cache_file_name=f"{out}/features.arrow",
    )
    print(json.dumps({"rows": len(mapped)}))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The peer: an epoch in transformers' Trainer, on the recipe's features. It needs PyTorch, and prints its step times.

python -m benchmarks.peers.trainer DATA CHECKPOINT OUT BATCH_SIZE LEARNING_RATE padded|by-batch
"""

import json
import sys
import time

import transformers

from benchmarks.peers.recipe import features, read_columns


class Clock(transformers.TrainerCallback):
    def __init__(self):
        self.times = []

    def on_step_end(self, *_arguments, **_options):
        self.times.append(time.time())

    on_train_begin = on_step_end


def main(data, checkpoint, out, batch_size, learning_rate, padding):
    transformers.set_seed(0)
    tokenizer, clock = transformers.AutoTokenizer.from_pretrained(checkpoint), Clock()
    columns = features(read_columns(data), tokenizer, padding="max_length" if padding == "padded" else False)
    arguments = transformers.TrainingArguments(
        out,
        num_train_epochs=1,
        per_device_train_batch_size=int(batch_size),
        learning_rate=float(learning_rate),
        warmup_steps=0.1,
        weight_decay=0.01,
        save_strategy="no",
    )
    # Given the tokenizer, Trainer pads each batch to its longest row.
    trainer = transformers.Trainer(
        transformers.AutoModelForQuestionAnswering.from_pretrained(checkpoint, num_labels=2),
        arguments,
        train_dataset=[dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        processing_class=tokenizer,
        callbacks=[clock],
    )
    trainer.train()
    trainer.save_model()
    print(json.dumps({"times": clock.times, "windows": len(columns["input_ids"])}))


if __name__ == "__main__":
    main(*sys.argv[1:])

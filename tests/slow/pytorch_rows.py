"""Train a tiny transformers model on the module's rows, in an environment that has PyTorch. Prints what it found."""

import json
import pickle
import sys

import grain
import numpy as np
import torch
import transformers
from torch.utils.data import DataLoader

from squad_data import SquadDataModule, Synthetic

BATCH_SIZE = 32


def same(batches, stream):
    """Whether a loader's batches hold the stream's rows, in its order and as int64."""
    wanted = stream.arrays()
    found = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    return found.keys() == wanted.keys() and all(
        found[key].dtype == np.int64 and np.array_equal(found[key], wanted[key]) for key in wanted
    )


def loaders(dm):
    rows, stream = dm.train_rows(1), dm.train_stream(1)
    # Spawned workers get the rows by pickle, as on macOS and Windows.
    found = {
        start: same(list(DataLoader(rows, BATCH_SIZE, num_workers=2, multiprocessing_context=start)), stream)
        for start in ("fork", "spawn")
    }
    found["grain"] = same(list(grain.MapDataset.source(rows).batch(BATCH_SIZE).to_iter_dataset()), stream)

    def grain_loader(source):
        sampler = grain.samplers.IndexSampler(len(source), shuffle=True, seed=0, num_epochs=1)
        return iter(grain.DataLoader(data_source=source, sampler=sampler))

    first, resumed = grain_loader(rows), grain_loader(pickle.loads(pickle.dumps(rows)))
    next(first)
    resumed.set_state(first.get_state())
    return found | {"grain resumes": np.array_equal(next(first)["input_ids"], next(resumed)["input_ids"])}


def training(dm, name, out):
    transformers.set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = transformers.AutoConfig.from_pretrained(name)
    if hasattr(config, "layer_types"):
        sizes["layer_types"] = config.layer_types[:2]
    config.update(sizes)
    model = transformers.AutoModelForQuestionAnswering.from_config(config)
    arguments = transformers.TrainingArguments(
        out, per_device_train_batch_size=BATCH_SIZE, num_train_epochs=3, learning_rate=3e-3, save_strategy="no"
    )
    # With a tokenizer, Trainer collates through its `pad`, and without one it stacks the arrays.
    trainer = transformers.Trainer(
        model,
        arguments,
        train_dataset=dm.train_rows(),
        processing_class=transformers.AutoTokenizer.from_pretrained(name),
    )
    before = dm.score(trainer.predict(dm.predict_rows()).predictions)["f1"]
    trainer.train()
    after = dm.score(transformers.Trainer(model, arguments).predict(dm.predict_rows()).predictions)["f1"]
    with torch.no_grad():
        by_hand = dm.score([model.eval()(**batch) for batch in DataLoader(dm.predict_rows(), 7)])["f1"]
    return {"keys": list(dm.predict_rows()[0]), "before": before, "after": after, "by hand": by_hand}


if __name__ == "__main__":
    job, name, out = sys.argv[1:]
    data = Synthetic(1000, max_words=30), Synthetic(100, seed=1, max_words=30)
    dm = SquadDataModule(*data, tokenizer=name, max_length=64, stride=16, batch_size=1)
    print(json.dumps(loaders(dm) if job == "loaders" else training(dm, name, out)))

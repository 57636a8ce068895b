"""Stand in for a device: read an export's .bin files, run the model, and write result files for `squad-data score`.

squad-data export dev.json --out inputs --tokenizer distilbert/distilbert-base-cased-distilled-squad
python examples/run_export.py inputs results --model distilbert/distilbert-base-cased-distilled-squad
squad-data score inputs results
"""

import argparse
import json
from pathlib import Path

import keras
import numpy as np

from squad_data.keras import SpanModel

# What other layouts call the model's inputs.
NAMES = {"input_mask": "attention_mask", "segment_ids": "token_type_ids"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("export", type=Path)
parser.add_argument("results", type=Path, help="a new folder")
parser.add_argument("--model", required=True, help="a .keras file, or a Hugging Face name or folder")
options = parser.parse_args()
if options.results.exists():
    parser.error(f"{options.results} exists, and two runs' results must not mix; name a new folder")

manifest = json.loads((options.export / "manifest.json").read_bytes())
folders = {NAMES.get(entry["column"], entry["column"]): entry for entry in manifest["inputs"]}
if manifest["file_format"] != "bin":
    parser.error(f"{options.export} holds no .bin files")

load = keras.saving.load_model if options.model.endswith(".keras") else SpanModel.from_checkpoint
trained = load(options.model)
model = SpanModel(trained.backbone, head=trained.head, packed="sequence_ids" in folders)
if missing := set(model.input) - set(folders):
    parser.error(f"{options.export} has no {', '.join(missing)}; export with the model's own tokenizer")


def read(name: str, file_name: str) -> np.ndarray:
    entry = folders[name]
    return np.fromfile(options.export / entry["path"] / file_name, entry["dtype"]).reshape(entry["shape"])


options.results.mkdir(parents=True)
for path in (options.export / folders["input_ids"]["path"]).glob("*.bin"):
    outputs = model.predict_on_batch({name: read(name, path.name) for name in model.input})
    for number, logits in enumerate(outputs):
        logits.astype("<f4").tofile(options.results / f"{path.stem}_{number}.bin")
print(f"Done; now run: squad-data score {options.export} {options.results}")

"""Answer with a saved folder as a user of transformers would. It runs in the environment that has PyTorch.

python pytorch_logits.py FOLDER [QUESTIONS_AND_CONTEXTS_AS_JSON]

The inputs and logits of one padded batch are saved as FOLDER.npz.
"""

import json
import sys

import numpy as np
import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer, logging

logging.disable_progress_bar()
folder, *given = sys.argv[1:]
texts = json.loads(*given) if given else [["Who?", "Why not?"], ["Ada wrote it, in Zürich.", "So."]]
model, loading = AutoModelForQuestionAnswering.from_pretrained(folder, output_loading_info=True)
assert not any(loading.values()), loading
inputs = AutoTokenizer.from_pretrained(folder)(*texts, padding=True, truncation=bool(given), return_tensors="pt")
with torch.no_grad():
    logits = np.stack(model.eval()(**inputs, return_dict=False))
np.savez(f"{folder}.npz", logits=logits, **inputs)

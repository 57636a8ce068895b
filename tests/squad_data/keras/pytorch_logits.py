"""Answer with saved folders as a user of transformers would. It runs in the environment that has PyTorch.

Each folder's inputs and logits for one padded batch are saved beside it, as FOLDER.npz.
"""

import sys

import numpy as np
import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer, logging

logging.disable_progress_bar()
for folder in sys.argv[1:]:
    model, loading = AutoModelForQuestionAnswering.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values()), loading
    tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(["Who?", "Why not?"], ["Ada wrote it, in Zürich.", "So."], padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = np.stack(model.eval()(**inputs, return_dict=False))
    np.savez(f"{folder}.npz", logits=logits, **inputs)

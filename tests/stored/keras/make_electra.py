"""Write a tiny ELECTRA, and the logits that transformers gives for the inputs of the stored BERT. This needs PyTorch.

python tests/stored/keras/make_electra.py
"""

from pathlib import Path

import numpy as np
import torch
from transformers import ElectraConfig, ElectraForQuestionAnswering

FOLDER = Path(__file__).parent / "checkpoints"

torch.manual_seed(0)
# Its embeddings are narrower than its blocks, as the small ELECTRA's are.
widths = {"embedding_size": 4, "hidden_size": 8, "intermediate_size": 6}
config = ElectraConfig(vocab_size=64, max_position_embeddings=32, num_hidden_layers=2, num_attention_heads=2, **widths)
model = ElectraForQuestionAnswering(config).eval().requires_grad_(False)
for name, weight in model.named_parameters():
    weight.normal_(float("LayerNorm.weight" in name), 0.5)
model.save_pretrained(FOLDER / "electra")

inputs = {name: rows for name, rows in np.load(FOLDER / "bert/expected.npz").items() if name != "logits"}
logits = np.stack(model(**{name: torch.tensor(rows) for name, rows in inputs.items()}, return_dict=False))
np.savez_compressed(FOLDER / "electra/expected.npz", logits=np.where(inputs["attention_mask"], logits, -1e4), **inputs)

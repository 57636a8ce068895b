"""Write a tiny DeBERTa-v3, and the logits that transformers gives for the stored RoBERTa's inputs. This needs PyTorch.

python tests/stored/keras/make_deberta.py
"""

from pathlib import Path

import numpy as np
import torch
from transformers import DebertaV2Config, DebertaV2ForQuestionAnswering

FOLDER = Path(__file__).parent / "checkpoints"

torch.manual_seed(0)
sizes = {"vocab_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "hidden_size": 8, "intermediate_size": 6}
design = {"relative_attention": True, "position_biased_input": False, "share_att_key": True}
design |= {"pos_att_type": "p2c|c2p", "norm_rel_ebd": "layer_norm"}
# Distances of over 4 share logarithmic buckets, so every row reaches those. The epsilon shows in the logits.
config = DebertaV2Config(max_position_embeddings=32, position_buckets=8, layer_norm_eps=0.01, **sizes, **design)
model = DebertaV2ForQuestionAnswering(config).eval().requires_grad_(False)
for name, weight in model.named_parameters():
    weight.normal_(float("LayerNorm.weight" in name), 0.5)
model.save_pretrained(FOLDER / "deberta-v2")

inputs = {name: rows for name, rows in np.load(FOLDER / "roberta/expected.npz").items() if name != "logits"}
logits = np.stack(model(**{name: torch.tensor(rows) for name, rows in inputs.items()}, return_dict=False))
logits = np.where(inputs["attention_mask"], logits, -1e4)
np.savez_compressed(FOLDER / "deberta-v2/expected.npz", logits=logits, **inputs)

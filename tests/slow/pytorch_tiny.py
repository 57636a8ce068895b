"""Save a tiny model of some family, with the logits of a padded batch. It runs in the environment that has PyTorch.

python pytorch_tiny.py MODEL_TYPE SIZES_AS_JSON FOLDER
"""

import json
import sys

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForQuestionAnswering

family, sizes, folder = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]
torch.manual_seed(0)
config = AutoConfig.for_model(family, vocab_size=64, pad_token_id=0, **sizes)
model = AutoModelForQuestionAnswering.from_config(config).eval().requires_grad_(False)
for name, weight in model.named_parameters():
    weight.normal_(float("norm.weight" in name.lower()), 0.3)
model.save_pretrained(folder)

place = torch.arange(24)
mask = (place < torch.tensor([[24], [9], [13]])).long()
inputs = {"input_ids": torch.randint(2, 64, mask.shape) * mask, "attention_mask": mask}
if family != "modernbert":
    inputs["token_type_ids"] = (place > 3) * mask
np.savez(f"{folder}/expected.npz", logits=np.stack(model(**inputs).to_tuple()[:2]), **inputs)

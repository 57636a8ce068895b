"""Train a checkpoint by the same recipe in PyTorch, on plain rows, all in each step. Prints each step's loss.

python pytorch_training.py CHECKPOINT ROWS.npz PEAK_RATE STEPS
"""

import json
import math
import sys

import numpy as np
import torch
import transformers

folder, rows, peak, steps = sys.argv[1], np.load(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4])
model = transformers.AutoModelForQuestionAnswering.from_pretrained(folder).eval()
batch = {name: torch.tensor(rows[name]).long() for name in rows}
labels = batch.pop("start_positions"), batch.pop("end_positions")
groups = [{"params": [weight], "weight_decay": 0.01 * (weight.ndim > 1)} for weight in model.parameters()]
optimizer, warmup, losses = torch.optim.AdamW(groups), math.ceil(steps / 10), []
for step in range(steps):
    for group in optimizer.param_groups:
        group["lr"] = peak * min((step + 1) / warmup, (steps - step) / (steps - warmup + 1))
    outputs = model(**batch)
    # transformers' own loss counts the padding in its softmax.
    logits = (each.masked_fill(batch["attention_mask"] == 0, -1e4) for each in outputs.to_tuple())
    loss = sum(map(torch.nn.functional.cross_entropy, logits, labels)) / 2
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    losses.append(loss.item())
print(json.dumps(losses))

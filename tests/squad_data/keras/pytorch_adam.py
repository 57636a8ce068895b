"""Train a checkpoint with plain Adam in PyTorch, on the same rows in each step, and save it. Prints each step's loss.

python pytorch_adam.py CHECKPOINT ROWS.npz RATE STEPS OUT
"""

import json
import sys

import numpy as np
import torch
import transformers

folder, rows, rate, steps, out = sys.argv[1:]
model = transformers.AutoModelForQuestionAnswering.from_pretrained(folder).eval()
batch = {name: torch.tensor(values).long() for name, values in np.load(rows).items()}
labels = batch.pop("start_positions"), batch.pop("end_positions")
optimizer, losses = torch.optim.Adam(model.parameters(), float(rate)), []
for _ in range(int(steps)):
    logits = (each.masked_fill(batch["attention_mask"] == 0, -1e4) for each in model(**batch).to_tuple())
    loss = sum(map(torch.nn.functional.cross_entropy, logits, labels))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
model.save_pretrained(out)
print(json.dumps(losses))

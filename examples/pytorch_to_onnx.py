"""Export a question-answering checkpoint from PyTorch in the usual way. It needs torch, transformers and onnx.

python examples/pytorch_to_onnx.py CHECKPOINT model.onnx
"""

import inspect
import sys

import torch
from transformers import AutoModelForQuestionAnswering

OUTPUTS = ["start_logits", "end_logits"]

checkpoint, out = sys.argv[1:]
model = AutoModelForQuestionAnswering.from_pretrained(checkpoint, attn_implementation="eager").eval()

# A model that has token types gives other logits without them. Funnel and XLNet have them, and no table of them.
has_types = getattr(model.config, "type_vocab_size", 0) > 1 or model.config.model_type in ("funnel", "xlnet")
# The sample has padding, or tracing could leave the mask out of the graph.
mask = torch.tensor([[1] * 16, [1] * 8 + [0] * 8])
sample = {"input_ids": mask * 5, "attention_mask": mask} | ({"token_type_ids": mask.clone()} if has_types else {})
# The exporter names the inputs in the order in which the model declares them.
inputs = [name for name in inspect.signature(model.forward).parameters if name in sample]
torch.onnx.export(
    model,
    (),
    out,
    kwargs={name: sample[name] for name in inputs},
    input_names=inputs,
    output_names=OUTPUTS,
    dynamic_axes={name: {0: "batch", 1: "sequence"} for name in inputs + OUTPUTS},
    opset_version=17,
    dynamo=False,
)

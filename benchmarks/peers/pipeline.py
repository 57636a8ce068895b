"""Call the question-answering pipeline of transformers 5.2. It runs in an environment that has that and torch.

Standard input is a JSON list of each call's arguments. Standard output gets each call's results and times.

python benchmarks/peers/pipeline.py CHECKPOINT < calls.json
"""

import json
import sys
import time

from transformers import pipeline

answerer = pipeline("question-answering", model=sys.argv[1], device="cpu")
answerer(question="Who warms up?", context="The pipeline warms up.")
calls = []
for arguments in json.load(sys.stdin):
    started = time.perf_counter()
    results = answerer(**arguments)
    calls.append({"results": results, "seconds": time.perf_counter() - started})
print(json.dumps(calls))

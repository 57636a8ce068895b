"""Answer questions with no framework: `Answerer` runs a model in ONNX Runtime, and `predict` answers a whole source."""

"""A span model as plain arrays, with no framework: read from a transformers folder, and written to one or to ONNX."""

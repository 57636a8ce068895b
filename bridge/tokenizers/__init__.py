"""Hugging Face tokenizers as plain data: their names, their files, and checks of their offsets and vocabulary."""

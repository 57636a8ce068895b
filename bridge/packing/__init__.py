"""Samples into fixed-length rows: plan which go together, assemble the arrays, and read them back."""

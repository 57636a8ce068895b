"""A model file: its signature, the names of its inputs, and a run of it on this machine."""

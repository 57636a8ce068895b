"""Streams from, and to, the data sets of other frameworks."""

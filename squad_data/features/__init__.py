"""Features: every question's tokens and windows as columns, with all that decoding and scoring need.

`columns` reads them, `build` makes one shard of them, and `cache` keeps them on disk.
"""

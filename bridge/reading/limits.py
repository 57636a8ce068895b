"""Size limits for the file readers. Each is far above real data, and stops a damaged or hostile file early."""

MAX_RECORD_CHARACTERS = 64 << 20
"""One paragraph with its questions, one line, or one cell."""

MAX_NESTING = 32
"""Levels of lists around records, and of brackets inside a cell."""

MAX_EXPANSION = 200
EXPANSION_ALLOWANCE_BYTES = 64 << 20
"""Compressed data may grow to the allowance, or to `MAX_EXPANSION` times its size if that is more."""

MAX_ARCHIVE_MEMBERS = 100_000

MAX_LINES_ABOVE_HEADER = 100

MAX_JSON_COLUMNS = 32
"""Columns read side by side from a JSON table that is saved by column. Those that hold none of our fields go first."""


def too_long() -> str:
    return f"one record is over the limit of {MAX_RECORD_CHARACTERS:,} characters; split it"

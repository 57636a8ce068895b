"""The options under which `datasets` alters no text of a CSV file, and the files that it would misread."""

from __future__ import annotations

import csv
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..errors import DataError
from ..inputs import InputFile
from .data_files import MAX_LINE_CHARACTERS, is_among, opened_text

_HEADER_CHARACTERS = 1 << 16


def csv_options(
    files: Sequence[InputFile], given: Mapping[str, Any], texts: Collection[str], *, is_config: bool
) -> dict[str, Any]:
    """Left to itself, the reader makes 7 of "007" and nothing of "None".

    A config says how its files are laid out, and only the columns named in `texts` are text. Otherwise the first line
    shows the separator, and all columns are text.
    """
    separator, spaced = given.get("delimiter") or given["sep"], bool(given.get("skipinitialspace"))
    if files and not is_config:
        with opened_text(files[0], given.get("encoding")) as file:
            line = file.read(_HEADER_CHARACTERS).lstrip().partition("\n")[0]
        separator = max((separator, ",", ";", "\t"), key=line.count)
        spaced = f"{separator} " in line
    names = set(texts)
    # A longer separator is a regular expression.
    for source in files if len(separator) == 1 else ():
        header = _checked_header(source, given, separator, spaced)
        used = [name for name in header if is_among(name, texts)]
        for name in used if "names" not in given else ():
            if used.count(name) > 1:
                raise DataError(f"{source.name} has two columns named {name!r}; rename or remove one")
        names.update(used if is_config else filter(None, header))
    options = {"sep": separator, "skipinitialspace": spaced}
    return options | ({"converters": dict.fromkeys(sorted(names), str), "keep_default_na": False} if names else {})


def _checked_header(source: InputFile, given: Mapping[str, Any], separator: str, spaced: bool) -> list[str]:
    """The reader behind `datasets` drops a stray quote, or runs on from it through the next rows, and says nothing."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    skiprows = given.get("skiprows", 0)
    skipped = range(skiprows) if isinstance(skiprows, int) else set(skiprows)
    header: list[str] = []
    with opened_text(source, given.get("encoding")) as file:
        dialect = {"delimiter": separator, "quotechar": given.get("quotechar", '"'), "skipinitialspace": spaced}
        lines = ("\n" if number in skipped else line for number, line in enumerate(file))
        rows, line = csv.reader(lines, strict=True, **dialect), 0
        try:
            for row in rows:
                header, line = header or row, rows.line_num
        except csv.Error:
            raise DataError(
                f"{source.name}, line {line + 1} has a cell that begins with a quote but is not quoted; "
                "save it as JSON Lines, or with such cells quoted"
            ) from None
    return header

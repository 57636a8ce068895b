"""Match the data's columns to a template's fields, such as `instruction` and `output`.

This happens twice. Before loading, the file readers need the names to find a table's header. After the handlers have
run, each field is given its column, and what is missing or unused is reported.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..arguments import check_fields
from ..errors import DataError, argument, counted, warn
from ..packing.samples import TOKEN_COLUMNS
from ..packing.tables import rows_of
from ..reading.records import Malformed, lookup
from .conversations import VERDICT_FIELDS
from .recipe import Options, Step
from .rendering import Template

_LIST_FIELDS = {"messages", "input_ids", "labels"}


class FieldVocabulary:
    """The readers' `Vocabulary`. `names` gives each one's field; `container` is the key above the records."""

    nests, all_text, keeps_rows = False, True, False

    def __init__(self, names: Mapping[str, str], required: Sequence[str], container: str | None) -> None:
        self._fields = {_plain(part): field for name, field in names.items() for part in (name.split(".")[0], name)}
        self._needed = [{_plain(name) for name in names if names[name] == field} for field in required]
        self._container = container
        self.leaves = tuple(required)
        # An object of lists is a table saved by column only if its fields are not lists themselves.
        self.required = () if _LIST_FIELDS.intersection(required) else self.leaves

    def field_of(self, key: str) -> str | None:
        return self._fields.get(_plain(key), "data" if key == self._container else None)

    def is_header(self, keys: Iterable[str]) -> bool:
        found = set(map(_plain, keys))
        return any(found) and all(names & found for names in self._needed)

    def wanted(self, keys: Iterable[str]) -> list[str]:
        return list(keys)

    def keys(self, names: tuple[Any, ...]) -> None:
        for name in filter(self.field_of, names):
            if names.count(name) > 1:
                raise Malformed(f"there are two columns named {name!r}; rename or remove one")

    def missing(self, field: str, keys: Iterable[object]) -> str:
        return _missing(field, field, keys)


def fields_by_column(earlier: Sequence[Step], step: Step | None, options: Options) -> dict[str, str]:
    """Map the files' columns to the fields of the step's template, back through the earlier steps that rename them."""
    template = step.template if step else None
    renamed = options.columns_of(step) if step else options.columns
    fields = (*template.required, *template.optional) if template else TOKEN_COLUMNS
    names = {alias: field for field, alias in (template.aliases if template else ())}
    names |= {renamed.get(field, field): field for field in fields}
    for one in reversed(earlier):
        mapping = one.settings.get("column_mapping")
        if not isinstance(mapping, dict):
            mapping = {one.settings.get("original_column_name"): one.settings.get("new_column_name")}
        names |= {str(old): names[str(new)] for old, new in mapping.items() if str(new) in names}
    return names


def template_columns(dataset: Any, template: Template, renamed: Mapping[str, str]) -> dict[str, str]:
    """Give the column of each of the template's fields that the data has. `renamed` holds the user's choices."""
    present = dataset.column_names
    aliases = {field: alias for field, alias in template.aliases if alias in present and field not in present}
    # A column that is read as another field says nothing on whether the reply is good.
    free = {_plain(name) for name in present if name not in renamed.values()}
    if _plain(renamed.get(template.reply or "", "")) == "chosen":
        free.discard("rejected")
    verdicts = [field for field in VERDICT_FIELDS if template.reply and field in {*free, *renamed}]
    # An empty name switches an optional field off.
    off = {field for field in (*template.optional, *verdicts) if renamed.get(field) == ""}
    optional = [field for field in (*template.optional, *verdicts) if field not in off]
    chosen = {field: name for field, name in {**aliases, **renamed}.items() if field not in off}
    columns = _find_columns(present, template.required, chosen, optional)
    for field, name in columns.items():
        if name not in present:
            tables = dataset.select_columns(top_column(name, present)).with_format("arrow").iter(256)
            if all(lookup(row, name) is None for table in tables for row in rows_of(table)):
                raise DataError(f"no record has {name!r}; correct {argument('columns', {field: name})}")
    used = {top_column(name, present) for name in columns.values()}
    vacant = [field for field in template.optional if field not in columns and field not in off]
    warn_of_unused([name for name in present if name not in used and _plain(name) not in off], vacant)
    return columns


def warn_of_unused(names: Sequence[str], vacant: Sequence[str] = ()) -> None:
    """Name the columns that are left out. `vacant` are the template's unfilled fields; the first takes text."""
    if names:
        choice = {field: next((name for name in names if field in _plain(name)), "NAME") for field in vacant[:1]}
        advice = f"; to use one as the {vacant[0]}, pass {argument('columns', choice)}" if vacant else ""
        warn(f"left out {counted(len(names), 'column')}: {', '.join(map(repr, names))}{advice}")


def token_columns(present: Sequence[str], renamed: Mapping[str, str]) -> dict[str, str]:
    """Give the columns of the ids and the labels, for data that is tokenized already."""
    if "actual_seq_len" in present:
        raise DataError("it is packed already; pack the data that it was made from")
    if "input_ids" not in present and "input_ids" not in renamed:
        raise DataError(
            f"it is not tokenized: its columns are {', '.join(present)}, without input_ids; "
            f"pass {argument('template')}, or add a handler that tokenizes"
        )
    return _find_columns(present, TOKEN_COLUMNS, renamed)


def top_column(name: str, present: Iterable[str]) -> str | None:
    """The column of that name, or else the one that a dotted name leads into."""
    return max((column for column in present if f"{name}.".startswith(f"{column}.")), key=len, default=None)


def _find_columns(
    present: Sequence[str], required: Sequence[str], renamed: Mapping[str, str], optional: Sequence[str] = ()
) -> dict[str, str]:
    """The column for each field that the data has. It may be a dotted name, for a field inside a column."""
    fields = [*required, *optional]
    check_fields(renamed, fields)
    found = {_plain(name): name for name in present if _plain(name) in fields}
    found |= {field: field for field in fields if field in present} | dict(renamed)
    for field in fields:
        column = found.get(field, field)
        if (field in required or field in renamed) and not top_column(column, present):
            raise DataError(_missing(field, column, present))
    return {field: found[field] for field in fields if field in found}


def _plain(name: str) -> str:
    return name.strip().lower()


def _missing(field: str, column: str, present: Iterable[object]) -> str:
    return (
        f"there is no column {column!r}; the columns are {', '.join(map(str, present))}. "
        f"Name the right one with {argument('columns', {field: 'NAME'})}"
    )

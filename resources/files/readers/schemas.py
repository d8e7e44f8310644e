"""The fields of an imported table, and the matching of a file's header to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

from groundswell.date_range import MIN_DATE
from groundswell.errors import UserError
from resources.files.readers.sheets import KindMismatchError, ReadOptions, Sheet, normalize_header

MAX_COUNT = 1e13  # Over 30 times the lifetime views of YouTube's largest channel.


@dataclass(frozen=True)
class Field:
    """A column of an import kind. A `count` is a number that is not negative."""

    name: str
    type: Literal["text", "time", "date", "number", "count"]
    synonyms: str = ""  # Space-separated normalized headers, in order of preference. `name` is first unless listed.
    is_required: bool = True  # Whether the column must exist, and each cell be non-empty.
    options: tuple[str, ...] = ()  # The attributes of `ReadOptions` that supply the value, if the file does not.
    is_overridable: bool = False  # Whether the option also replaces the file's value, provided that it has only one.
    is_omitted_if_absent: bool = False  # Saves an all-NULL column in large files.
    is_person: bool = False  # Checked against the forget list.
    is_integer: bool = False  # Then the mark in 120.400 separates thousands.
    max_value: float = MAX_COUNT
    min_date: date = MIN_DATE
    allows_future: bool = False
    # Whether a date can be a whole month, and which of its days is stored. With "first", it can be a year too.
    month_day: Literal["first", "last"] | None = None

    @property
    def keys(self) -> list[str]:
        name, synonyms = normalize_header(self.name), self.synonyms.split()
        return synonyms if name in synonyms else [name, *synonyms]

    @property
    def is_temporal(self) -> bool:
        return self.type in ("time", "date")

    def as_nullable(self) -> Field:
        return replace(self, is_required=False)

    def add_synonyms(self, synonyms: str) -> Field:
        return replace(self, synonyms=f"{self.synonyms} {synonyms}")

    def get_option_value(self, options: ReadOptions) -> str | None:
        return next(filter(None, (getattr(options, name) for name in self.options)), None)


def match_columns(fields: Sequence[Field], sheet: Sheet, options: ReadOptions) -> dict[str, int]:
    """Return the header index of each field that has a column.

    Named columns are matched first, then required fields, and within each group names before synonyms.
    """
    keys = [normalize_header(name) for name in sheet.header]
    column_indices = {name: keys.index(key) for name, key in sheet.columns.items() if key in keys}
    for field_name, header_name in () if sheet.is_converted else options.columns.items():
        if normalize_header(header_name) not in keys:
            raise KindMismatchError(
                f"{sheet.label} has no column {header_name!r} for --column. {_describe_columns(sheet)}"
            )
        if field_name in (field.name for field in fields):
            column_indices[field_name] = keys.index(normalize_header(header_name))
    candidates = [
        (not field.is_required, key_index > 0, field.name, key)
        for field in fields
        for key_index, key in enumerate(field.keys)
    ]
    for *_, name, key in sorted(candidates, key=lambda candidate: candidate[:2]):
        indices = [index for index, header in enumerate(keys) if header == key and index not in column_indices.values()]
        if indices and name not in column_indices:
            if len(indices) > 1:
                raise UserError(f"{sheet.label} has two columns named {sheet.header[indices[0]]!r}. Rename one.")
            column_indices[name] = indices[0]
    return column_indices


def get_constant_fields(fields: Sequence[Field], sheet: Sheet, options: ReadOptions) -> dict[str, str]:
    """Return the values that `options`, or else the file's name or metadata, supply for all rows."""
    values = {field.name: field.get_option_value(options) or sheet.constants.get(field.name) for field in fields}
    return {name: value.strip() for name, value in values.items() if value}


def require_columns(
    fields: Sequence[Field], alternatives: Sequence[tuple[str, ...]], sheet: Sheet, options: ReadOptions
) -> None:
    """Raise `UserError` unless each required field, and one of each tuple in `alternatives`, has a column or value."""
    present = match_columns(fields, sheet, options).keys() | get_constant_fields(fields, sheet, options).keys()
    groups = [*((field.name,) for field in fields if field.is_required), *alternatives]
    missing = [group for group in groups if not present.intersection(group)]
    if not missing:
        return
    option_names = {field.name: field.options[0] for field in fields if field.options}
    names = " or ".join(name for group in missing for name in group)
    column_hint = " or ".join(f"--column {name}=NAME" for name in missing[0])
    if all(group[0] in option_names for group in missing):
        option_hint = " and ".join(f"--{option_names[group[0]]}" for group in missing)
        # A history without a listener is no stray file, so it is not skipped inside an archive.
        is_personal = any(field.is_person for field in fields if (field.name,) in missing)
        raise (UserError if is_personal else KindMismatchError)(
            f"{sheet.label} has no column for {names}: give {option_hint}. "
            f"{_describe_columns(sheet)} If one of them holds it, use {column_hint}."
        )
    first_missing = next(group for group in missing if group[0] not in option_names)
    column_hint = " or ".join(f"--column {name}=NAME" for name in first_missing)
    raise KindMismatchError(
        f"{sheet.label} has no column for {names}. {_describe_columns(sheet)} "
        f"Add the column, or name it with {column_hint}."
    )


def _describe_columns(sheet: Sheet) -> str:
    return f"Its columns are: {', '.join(name[:40] for name in sheet.header[:20]) or 'none'}."

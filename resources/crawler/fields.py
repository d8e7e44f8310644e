"""Typed access to a JSON response. A missing or mistyped field raises a `ShapeError` that names it."""

from contextlib import suppress
from math import isfinite
from typing import Any, NoReturn

import orjson
from httpx2 import Response

from resources.crawler.errors import ShapeError, WrongSubjectError


class JsonValue:
    """A value and its path in the response. Errors hold the path and never the value, which can name a listener."""

    __slots__ = ("path", "value")

    def __init__(self, value: Any, path: str = "") -> None:
        self.value, self.path = value, path

    def __bool__(self) -> bool:
        return bool(self.value)

    def __getitem__(self, key: str) -> JsonValue:
        """Return a required field, which may be null."""
        field = self.get(key)
        if not self.value or key not in self.value:
            field.reject("is missing")
        return field

    def get(self, key: str) -> JsonValue:
        """Return an optional field. It is null if it or its parent is absent."""
        # PHP services encode an empty object as [].
        if not isinstance(self.value, dict) and self.value not in (None, []):
            self.reject("is not an object")
        return JsonValue(self.value.get(key) if self.value else None, f"{self.path}.{key}" if self.path else key)

    def to_list(self, *, is_optional: bool = False) -> list[JsonValue]:
        if is_optional and self.value is None:
            return []
        if not isinstance(self.value, list):
            self.reject("is not a list")
        path = f"{self.path}[]"
        return [JsonValue(item, path) for item in self.value]

    def to_dict(self) -> dict[str, JsonValue]:
        if not isinstance(self.value, dict):
            self.reject("is not an object")
        return {key: self.get(key) for key in self.value}

    def to_text(self, *, is_optional: bool = False) -> str:
        """Return a string, or an integer as a string. An optional null gives ""."""
        if is_optional and self.value is None:
            return ""
        if type(self.value) not in (str, int):
            self.reject("is not text")
        return str(self.value)

    def to_count(self) -> int:
        """Return a non-negative integer, given as a number or a string."""
        if type(self.value) in (str, int, float):
            with suppress(ValueError, OverflowError):
                if isfinite(number := float(self.value)) and number >= 0 and number.is_integer():
                    return int(number)
        return self.reject("is not a count")

    def to_optional_count(self) -> int | None:
        return None if self.value in (None, "") else self.to_count()

    def verify_identifier(self, expected: str) -> None:
        """Raise if this field is present, and differs from `expected` other than in letter case."""
        if self.value is not None and self.to_text().casefold() != expected.casefold():
            raise WrongSubjectError(f"the field `{self.path}` of the response is not the requested one")

    def reject(self, reason: str) -> NoReturn:
        subject = f"the field `{self.path}`" if self.path else "the body"
        raise ShapeError(f"the response has an unexpected shape: {subject} {reason}")


def parse_json(response: Response) -> JsonValue:
    try:
        return JsonValue(orjson.loads(response.content))
    except orjson.JSONDecodeError:
        raise ShapeError(f"the response is not JSON (HTTP {response.status_code})") from None


def parse_error_body(response: Response) -> JsonValue:
    """Return the body if it is a JSON object, and otherwise null, so that the status code classifies the error."""
    with suppress(ShapeError):
        if isinstance((body := parse_json(response)).value, dict):
            return body
    return JsonValue(None)

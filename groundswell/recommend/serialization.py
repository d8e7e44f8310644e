"""Stores nested dataclasses and named tuples of arrays as a NumPy .npz archive with a JSON index, and no pickle."""

import io
from collections.abc import Buffer, Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from groundswell.errors import UserError

FORMAT_VERSION = 1  # Increment when a stored class changes its fields or their meaning.


def serialize_model(model: object) -> bytes:
    """Lists and dicts are stored as JSON, so they must hold only JSON values."""
    arrays: dict[str, Any] = {}

    def encode_value(value: Any) -> dict[str, Any]:
        if isinstance(value, np.ndarray):
            arrays[name := f"array_{len(arrays)}"] = value
            return {"array": name}
        if is_dataclass(value) or isinstance(value, tuple):
            items = value if isinstance(value, tuple) else [getattr(value, field.name) for field in fields(value)]
            return {"type": type(value).__name__, "items": [encode_value(item) for item in items]}
        return {"value": value}

    index = {"format_version": FORMAT_VERSION, "model": encode_value(model)}
    arrays["index"] = np.frombuffer(orjson.dumps(index, option=orjson.OPT_SERIALIZE_NUMPY), np.uint8)
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    return buffer.getvalue()


def deserialize_model(data: Buffer, types: Iterable[type]) -> Any:
    """Instantiate only `types`. Raises `UserError` for an archive of another format version."""
    types_by_name = {cls.__name__: cls for cls in types}

    def decode_value(node: dict[str, Any]) -> Any:
        if "type" not in node:
            return archive[node["array"]] if "array" in node else node["value"]
        items = map(decode_value, node["items"])
        return tuple(items) if node["type"] == "tuple" else types_by_name[node["type"]](*items)

    with np.load(pa.BufferReader(data), allow_pickle=False) as archive:
        index = orjson.loads(archive["index"].tobytes())
        if index["format_version"] != FORMAT_VERSION:
            raise UserError(
                f"The recommender has format_version={index['format_version']}, and this release reads "
                f"{FORMAT_VERSION}. `groundswell run recommend` fits it again."
            )
        return decode_value(index["model"])

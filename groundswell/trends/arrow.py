"""Arrow string columns that store each distinct value once."""

import numpy as np
import pyarrow as pa


def take_strings(values: np.ndarray, indices: np.ndarray) -> pa.Array:
    return pa.DictionaryArray.from_arrays(indices.astype(np.int32), pa.array(values, pa.string()), safe=False)


def repeat_string(value: str, count: int) -> pa.Array:
    return take_strings(np.array([value], object), np.zeros(count, np.int32))

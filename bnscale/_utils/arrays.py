"""Array type aliases for signatures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

BoolArray = NDArray[np.bool_]
FloatArray = NDArray[np.float64]
Float32Array = NDArray[np.float32]
IntArray = NDArray[np.int64]
Int32Array = NDArray[np.int32]
NodeIndices = NDArray[np.int32]
RecordArray = NDArray[Any]  # a structured array
UInt8Array = NDArray[np.uint8]
UInt64Array = NDArray[np.uint64]

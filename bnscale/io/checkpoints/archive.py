"""Serialization to a zip file of a JSON manifest and NumPy arrays. There are no pickles, so reading runs no code.

Values consist of JSON scalars, arrays, sparse matrices, DataFrames, lists, tuples, sets, dicts, and bnscale's
dataclasses and NamedTuples. A round trip preserves types, order and bits.
"""

import dataclasses
import importlib
import json
import re
import zipfile
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from scipy import sparse

FORMAT_VERSION = 1
_MANIFEST_NAME = "manifest.json"
_SPARSE_TYPES = {cls.__name__: cls for cls in (sparse.csr_array, sparse.csc_array, sparse.csr_matrix)}
_BNSCALE_MODULE = re.compile(r"bnscale(\.[a-z]\w*)+")


class ArchiveWriter:
    """Splits `value` into a manifest and arrays. Raises TypeError if it contains an unsupported type."""

    def __init__(self, value: Any) -> None:
        self._arrays: list[np.ndarray] = []
        self._array_indices: dict[int, int] = {}  # by id(array), so that a shared array is stored once
        self._manifest = self._encode(value)

    @property
    def byte_count(self) -> int:
        return sum(array.nbytes for array in self._arrays)

    def write(self, file: BinaryIO) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_MANIFEST_NAME, json.dumps({"format_version": FORMAT_VERSION, "value": self._manifest}))
            for index, array in enumerate(self._arrays):
                with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)

    def _encode(self, value: Any) -> Any:
        """Encode a JSON scalar as itself, and any other value as a list of its type tag and its parts."""
        value_type = type(value)
        if value is None or value_type in (bool, int, float, str):
            return value
        if isinstance(value, np.generic):
            return ["scalar", self._encode(np.asarray(value))]
        if value_type is np.ndarray and not value.dtype.hasobject:
            if self._array_indices.setdefault(id(value), len(self._arrays)) == len(self._arrays):
                self._arrays.append(value)
            return ["array", self._array_indices[id(value)]]
        name, parts = _decompose_value(value)
        return [name, *map(self._encode, parts)]


def _decompose_value(value: Any) -> tuple[str, Any]:
    value_type = type(value)
    if value_type in (list, tuple):
        return value_type.__name__, value
    if value_type is set:
        return "set", sorted(value)
    if value_type is dict:
        return "dict", [part for item in value.items() for part in item]
    if value_type in _SPARSE_TYPES.values():
        return value_type.__name__, [value.data, value.indices, value.indptr, value.shape]
    if value_type is pd.DataFrame:
        return "frame", [{name: value[name].to_numpy() for name in value}, value.index.to_numpy()]
    if _BNSCALE_MODULE.fullmatch(value_type.__module__) and (names := _get_field_names(value_type)):
        return f"{value_type.__module__}:{value_type.__name__}", [getattr(value, name) for name in names]
    raise TypeError(f"a checkpoint cannot store a value of type {value_type.__name__}")


def _get_field_names(cls: Any) -> list[str]:
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return list(getattr(cls, "_fields", ())) if isinstance(cls, type) and issubclass(cls, tuple) else []


def read_archive(file: BinaryIO) -> Any:
    """Deserialize the value that an ArchiveWriter wrote to `file`."""
    with zipfile.ZipFile(file) as archive:
        contents = json.loads(archive.read(_MANIFEST_NAME))
        if contents["format_version"] != FORMAT_VERSION:
            raise ValueError(f"format_version is {contents['format_version']}, expected {FORMAT_VERSION}")
        arrays = []
        for index in range(len(archive.namelist()) - 1):
            with archive.open(f"{index}.npy") as member:
                arrays.append(np.lib.format.read_array(member, allow_pickle=False))
                member.read()  # zipfile verifies the checksum at the end of the member
    return _decode_value(contents["value"], arrays)


def _decode_value(node: Any, arrays: list[np.ndarray]) -> Any:
    if not isinstance(node, list):
        return node
    name, parts = node[0], [_decode_value(part, arrays) for part in node[1:]]
    match name:
        case "array":
            return arrays[parts[0]]
        case "scalar":
            return parts[0][()]
        case "list":
            return parts
        case "tuple":
            return tuple(parts)
        case "set":
            return set(parts)
        case "dict":
            return dict(zip(parts[::2], parts[1::2], strict=True))
        case "frame":
            return pd.DataFrame(*parts)
    if name in _SPARSE_TYPES:
        return _SPARSE_TYPES[name](tuple(parts[:3]), shape=parts[3])
    return _decode_record(name, parts)


def _decode_record(name: str, parts: list[Any]) -> Any:
    """Set the fields directly, so that no constructor runs."""
    module, _, class_name = name.partition(":")
    cls: Any = getattr(importlib.import_module(module), class_name) if _BNSCALE_MODULE.fullmatch(module) else None
    if not (names := _get_field_names(cls)):
        raise ValueError(f"{name} is not a bnscale dataclass or NamedTuple")
    if issubclass(cls, tuple):
        return cls._make(parts)
    record = object.__new__(cls)
    for field, part in zip(names, parts, strict=True):
        object.__setattr__(record, field, part)
    return record

"""Rows of a network's variables, encoded as one array for each kind of variable."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bnscale._utils.arrays import BoolArray, FloatArray, IntArray, UInt8Array
from bnscale.models.network import UNOBSERVED, Network


class EncodedRows(NamedTuple):
    codes: UInt8Array  # shape (discrete variables, rows), UNOBSERVED where missing
    values: FloatArray  # shape (continuous variables, rows), NaN where missing

    @property
    def row_count(self) -> int:
        return self.codes.shape[1]

    @property
    def is_incomplete(self) -> BoolArray:
        return (self.codes.max(axis=0, initial=0) == UNOBSERVED) | np.isnan(self.values).any(axis=0)

    def get_column(self, network: Network, name: str) -> np.ndarray:
        """Return a view of the values of the variable `name` of `network`."""
        return (self.codes if name in network.discrete else self.values)[network.index[name]]

    def get_columns(self, network: Network) -> dict[str, np.ndarray]:
        """Return a view of the values of each variable of `network`, as its CPDs read them."""
        return {name: self.get_column(network, name) for name in network.nodes}

    def select(self, rows: slice | IntArray | BoolArray) -> "EncodedRows":
        return EncodedRows(np.ascontiguousarray(self.codes[:, rows]), np.ascontiguousarray(self.values[:, rows]))


def concatenate_rows(parts: Sequence[EncodedRows]) -> EncodedRows:
    """Return the rows of all `parts`."""
    return EncodedRows(*(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)))


def find_missing(column: np.ndarray) -> BoolArray:
    """Return where `column`, of state codes or floats, is missing."""
    return column == UNOBSERVED if column.dtype == np.uint8 else np.isnan(column)


def make_unobserved_rows(network: Network, row_count: int) -> EncodedRows:
    codes = np.full((len(network.discrete), row_count), UNOBSERVED, np.uint8)
    return EncodedRows(codes, np.full((len(network.continuous), row_count), np.nan))


def compute_cell_indices(network: Network, rows: EncodedRows, names: Sequence[str]) -> IntArray:
    """Return the index of each of `rows` in a flat table over the observed discrete variables `names`."""
    indices = np.zeros(rows.row_count, np.int64)
    for name, state_count in zip(names, network.shape(names), strict=True):
        indices *= state_count
        indices += rows.codes[network.index[name]]
    return indices

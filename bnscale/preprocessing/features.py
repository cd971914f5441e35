"""Expands each variable to a range of feature columns, so that one Gram matrix scores families of any types.

A continuous variable has its value and natural cubic spline terms. A categorical one has level indicators (Andrews,
Ramsey and Cooper 2019). An integer code has its value, and then indicators that complete the basis.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array, IntArray
from bnscale.io.dataset import Shard
from bnscale.preprocessing.batch import fill_missing
from bnscale.preprocessing.shards import NumericShard, iter_row_batches

_MAX_INDICATORS = 63


@dataclass(frozen=True)
class FeatureMap:
    """Each variable's first column is its value, or its first indicator. All columns are centered on a sample."""

    centers: FloatArray  # of the raw columns
    knots: Mapping[int, FloatArray]  # by continuous variable, relative to its center
    spline_means: Mapping[int, FloatArray]
    level_tables: Mapping[int, FloatArray]  # by discrete variable, shape (levels, columns)

    @cached_property
    def offsets(self) -> IntArray:
        widths = np.ones(len(self.centers), np.int64)
        widths[list(self.knots)] = [len(knots) - 1 for knots in self.knots.values()]
        widths[list(self.level_tables)] = [table.shape[1] for table in self.level_tables.values()]
        return np.r_[0, np.cumsum(widths)]

    def transform(self, values: FloatArray) -> FloatArray:
        """Return the features of complete `values`, whose discrete columns hold codes."""
        offsets, features = self.offsets, np.empty((len(values), self.offsets[-1]), order="F")
        features[:, offsets[:-1]] = values - self.centers
        for variable, knots in self.knots.items():
            terms = _compute_spline_terms(features[:, offsets[variable]], knots)
            features[:, offsets[variable] + 1 : offsets[variable + 1]] = terms - self.spline_means[variable]
        for variable, table in self.level_tables.items():
            features[:, offsets[variable] : offsets[variable + 1]] = table[values[:, variable].astype(np.intp)]
        return features

    def select(self, is_expanded: BoolArray) -> tuple[Self, IntArray]:
        """Keep only the first column of variables that are not `is_expanded`. Return the kept columns too."""
        knots = {variable: knots for variable, knots in self.knots.items() if is_expanded[variable]}
        tables = {index: table if is_expanded[index] else table[:, :1] for index, table in self.level_tables.items()}
        is_kept = np.repeat(is_expanded, np.diff(self.offsets))
        is_kept[self.offsets[:-1]] = True
        return replace(self, knots=knots, level_tables=tables), np.flatnonzero(is_kept)


def fit_feature_map(
    sample: FloatArray, levels: Mapping[int, Sequence], row_count: int, has_splines: bool
) -> FeatureMap:
    """Fit to the complete `sample` of a table of `row_count` rows. `levels` has those of the discrete variables."""
    centers, knots = sample.mean(axis=0), {}
    if has_splines and len(sample) >= 50:
        knot_count = choose_knot_count(row_count)
        # More rows support knots further out in the tails.
        reach = np.clip(np.log10(row_count) * 0.75, 1.5, 3.1)
        ranks = (ndtr(np.linspace(-reach, reach, knot_count)) * len(sample)).astype(np.intp)
        for variable, quantiles in enumerate((np.sort(sample, axis=0)[ranks] - centers).T):
            if variable not in levels and len(distinct := np.unique(quantiles)) >= 3:
                knots[variable] = distinct
    means = {
        index: _compute_spline_terms(sample[:, index] - centers[index], knots[index]).mean(axis=0) for index in knots
    }
    tables = {index: _build_level_table(sample[:, index].astype(np.intp), labels) for index, labels in levels.items()}
    return FeatureMap(centers, knots, means, tables)


def choose_knot_count(row_count: int) -> int:
    """Return the knots of a spline for `row_count` rows. More rows reveal a smaller approximation error."""
    return 5 if row_count < 400 else 7 if row_count < 8000 else 11


def has_numeric_levels(levels: Sequence) -> bool:
    """Return whether `levels` are numbers, or only two, which count as 0 and 1."""
    return len(levels) == 2 or not any(isinstance(level, str) for level in levels)


def _compute_spline_terms(values: FloatArray, knots: FloatArray) -> FloatArray:
    """Return the non-linear terms of the natural cubic spline basis (Hastie, Tibshirani and Friedman 2009, 5.2.1)."""
    span = knots[-1] - knots[0]
    distances = np.maximum((values - knots[:, None]) / span, 0.0)
    cubes = distances * distances * distances
    differences = (cubes[:-1] - cubes[-1]) * (span / (knots[-1] - knots[:-1, None]))
    return (differences[:-1] - differences[-1]).T


def _build_level_table(codes: IntArray, levels: Sequence) -> FloatArray:
    """Rare levels get no indicator: in a Gaussian score, a single coincidence of two would pass for an edge."""
    counts = np.bincount(codes, minlength=max(len(levels), 1))
    by_frequency = np.argsort(-counts, kind="stable")
    frequent_count = np.clip(np.count_nonzero(counts >= max(4, np.sqrt(len(codes)) / 3)), 2, _MAX_INDICATORS + 1)
    table = (np.arange(len(counts))[:, None] == by_frequency[1:frequent_count]).astype(np.float64)
    if len(levels) < 2:
        return np.zeros((1, 1))
    if has_numeric_levels(levels):
        table[:, 0] = levels if len(levels) > 2 else [0, 1]
    return table - counts @ table / len(codes)


class ProductTerms(NamedTuple):
    pairs: IntArray  # of feature columns
    means: FloatArray


@dataclass(frozen=True)
class FeatureShard(NumericShard):
    """Yields all features, whichever columns are requested. An excluded row is 0, so it adds nothing to a scatter."""

    inner: Shard
    first_row: int
    names: Sequence[str]
    feature_map: FeatureMap
    excluded_rows: IntArray
    products: ProductTerms | None = None
    group_offsets: FloatArray | None = None  # shape (groups, features); subtracted
    groups: Int32Array | None = None  # of the shard's rows

    def iter_matrices(self, columns: Sequence[str]) -> Iterator[np.ndarray]:
        for batch in iter_row_batches(self.inner, self.first_row, self.names):
            features = self.feature_map.transform(fill_missing(batch.values))
            if self.groups is not None and self.group_offsets is not None:
                features -= self.group_offsets[self.groups[batch.row_indices - self.first_row]]
            if self.products:
                features = np.hstack([features, features[:, self.products.pairs].prod(axis=2) - self.products.means])
            features[np.isin(batch.row_indices, self.excluded_rows)] = 0.0
            yield features

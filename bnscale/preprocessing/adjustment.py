"""Removes confounding from numeric variables: regresses out covariates and sequencing depth, damps hidden factors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale._utils.random import create_rng
from bnscale.preprocessing.batch import RowBatch, compute_mean_std, fill_missing, invert_positive
from bnscale.preprocessing.covariates import CovariateEncoder
from bnscale.stats.factored import FactoredGramAccumulator
from bnscale.stats.gram import GramColumnSlice, GramMatrix, accumulate_gram, compute_gram, merge_grams
from bnscale.stats.least_squares import solve_least_squares

MAX_TERMS_PER_ROW_WITHOUT_DRAW = 0.05
CELLS_PER_BLOCK = 1 << 17
MIN_DAMPED_VARIABLES = 50
MAX_SAMPLED_COMPONENTS = 32  # a row sample resolves only the strongest, and each costs time in every row
MAX_UNDAMPED_VARIANCE = 2.0  # as a multiple of the median eigenvalue


@dataclass(frozen=True)
class AdjustmentDesign:
    """The regressors: an intercept, a linear spline in the log depth, and the covariate terms."""

    covariates: Sequence[CovariateEncoder]
    depth_knots: FloatArray

    @property
    def term_count(self) -> int:
        return max(len(self.depth_knots), 1) + sum(encoder.term_count for encoder in self.covariates)

    def build_matrix(self, batch: RowBatch) -> FloatArray:
        terms = np.zeros((len(batch.values), self.term_count), order="F")
        terms[:, 0], start = 1.0, max(len(self.depth_knots), 1)
        if batch.log_depths is not None:
            for index, hat_function in enumerate(np.eye(len(self.depth_knots))[1:], start=1):
                terms[:, index] = np.interp(batch.log_depths, self.depth_knots, hat_function)
        if batch.covariates is not None:
            for encoder, encoded in zip(self.covariates, batch.covariates.T, strict=True):
                encoder.write_terms(encoded, terms[:, start : (start := start + encoder.term_count)])
        return terms


class AdjustmentGrams(NamedTuple):
    gram: GramMatrix  # the terms without the intercept, against themselves and the variables (0 where missing)
    downdates: dict[int, FloatArray]  # by variable: the terms' uncentered Gram matrix over its missing rows


@dataclass(frozen=True)
class AdjustmentStatistic:
    """The `Statistic` from which `fit_adjustment` solves the normal equations."""

    design: AdjustmentDesign
    variable_count: int

    def chunk(self, batches: Iterable[RowBatch]) -> AdjustmentGrams:
        return reduce(self.combine, map(self._summarize_batch, batches))

    def combine(self, first: AdjustmentGrams, second: AdjustmentGrams) -> AdjustmentGrams:
        shared = first.downdates.keys() & second.downdates
        sums = {variable: first.downdates[variable] + second.downdates[variable] for variable in shared}
        return AdjustmentGrams(merge_grams([first.gram, second.gram]), first.downdates | second.downdates | sums)

    def finalize(self, state: AdjustmentGrams) -> AdjustmentGrams:
        return state

    def estimate_memory(self) -> int:
        """Return the upper bound, which is reached when every variable has missing values."""
        return 8 * self.design.term_count * (self.design.term_count + 1) * (self.variable_count + 1)

    def _summarize_batch(self, batch: RowBatch) -> AdjustmentGrams:
        terms, is_missing, downdates = self.design.build_matrix(batch), np.isnan(batch.values), {}
        column_slice = GramColumnSlice(np.arange(terms.shape[1] - 1), 0, terms.shape[1] - 1 + self.variable_count)
        if batch.factored is not None:
            matrix = batch.factored.prepend_columns(terms[:, 1:])
            return AdjustmentGrams(FactoredGramAccumulator(matrix, column_slice).to_gram(), {})
        for variable in np.flatnonzero(is_missing.any(axis=0)).tolist():
            missing_terms = terms[is_missing[:, variable]]
            downdates[variable] = missing_terms.T @ missing_terms
        parts = terms[:, 1:], np.where(is_missing, 0.0, batch.values) if downdates else batch.values
        # The Gram functions make several passes, so they get row blocks that fit in the CPU cache.
        step = max(CELLS_PER_BLOCK // column_slice.stop, 4 * terms.shape[1], 256)
        blocks = (np.hstack([part[start : start + step] for part in parts]) for start in range(0, len(terms), step))
        return AdjustmentGrams(reduce(accumulate_gram, blocks, compute_gram(next(blocks), column_slice)), downdates)


@dataclass(frozen=True)
class Adjustment:
    design: AdjustmentDesign
    coefficients: FloatArray  # shape (terms, variables)
    explained_columns: IntArray  # the variables whose residuals are only rounding error

    def apply(self, batch: RowBatch) -> None:
        batch.subtract_product(self.design.build_matrix(batch), self.coefficients)
        batch.clear_columns(self.explained_columns)

    def prune(self) -> Self:
        """Return a copy to save, without the effect of any level that has one row, since that effect is the row."""
        coefficients, stop = self.coefficients.copy(), max(len(self.design.depth_knots), 1)
        for encoder in self.design.covariates:
            terms = coefficients[stop : (stop := stop + encoder.term_count)]
            if encoder.has_single_rows:
                effects, frequencies = np.pad(terms, [(1, 0), (0, 0)]), np.array(encoder.frequencies)
                mean, is_single = frequencies @ effects, frequencies == frequencies.min()
                effects[is_single] = np.average(effects[~is_single], axis=0, weights=frequencies[~is_single])
                effects += mean - frequencies @ effects  # otherwise the overall mean would reveal the difference
                coefficients[0] += effects[0]
                terms[:] = effects[1:] - effects[0]
        return replace(self, coefficients=coefficients)


def fit_adjustment(grams: AdjustmentGrams, design: AdjustmentDesign) -> Adjustment:
    """Fit least squares on the rows in which each variable is observed.

    Residuals from k terms span only N − k dimensions, so their chance correlations are larger than a score of
    N rows expects. Where that matters the coefficients are a draw from their posterior, which puts as much
    independent noise into those k dimensions as the others hold.
    """
    term_count, row_count, moments = design.term_count, grams.gram.row_count, grams.gram.moments
    full_gram, products = np.hsplit(grams.gram.to_uncentered(), [term_count])
    squares = (moments.squares + row_count * moments.means**2)[term_count - 1 :]
    is_drawn = term_count - 1 > MAX_TERMS_PER_ROW_WITHOUT_DRAW * row_count
    noise = is_drawn * create_rng(0, "coefficients of covariates").standard_normal(products.shape)
    coefficients, residual_squares = np.empty(products.shape), np.empty(len(squares))
    complete = np.setdiff1d(np.arange(len(squares)), list(grams.downdates))
    incomplete = ((np.array([variable]), full_gram - downdate) for variable, downdate in grams.downdates.items())
    for variables, gram in chain([(complete, full_gram)], incomplete):
        fit = solve_least_squares(gram, products[:, variables], 1e-11 * row_count)
        residual_squares[variables] = np.maximum(squares[variables] - fit.explained, 0.0)
        deviations = np.sqrt(residual_squares[variables] / max(gram[0, 0] - fit.rank, 1))
        coefficients[:, variables] = fit.coefficients + fit.inverse_root @ (deviations * noise[:, variables])
    return Adjustment(design, coefficients, np.flatnonzero(residual_squares < 1e-12 * squares))


@dataclass(frozen=True)
class Damping:
    """Shrinks the leading principal components: Z − (Z V) diag(1 − f) Vᵀ. The matrices include the scaling to Z."""

    means: FloatArray
    projection: FloatArray  # shape (variables, components)
    removal: FloatArray  # shape (components, variables)

    def apply(self, batch: RowBatch) -> None:
        batch.subtract_from_columns(self.means)
        if np.isnan(components := batch.get_matrix() @ self.projection).any():
            components = fill_missing(batch.values) @ self.projection
        batch.subtract_product(components, self.removal)


def fit_damping(sample: FloatArray, knee: float, has_all_rows: bool) -> Damping | None:
    """Shrink a component of variance e by f = √((knee·m + 2m) / (knee·m + e)), where m is the median variance."""
    means, deviations = compute_mean_std(sample)
    if np.count_nonzero(deviations) < MIN_DAMPED_VARIABLES:
        return None
    z_scores = fill_missing(sample - means)
    z_scores *= invert_positive(deviations)
    is_wide = z_scores.shape[1] > len(z_scores)
    variances, vectors = np.linalg.eigh(z_scores @ z_scores.T if is_wide else z_scores.T @ z_scores)
    median = np.median(variances[variances > 1e-9 * variances[-1]])
    threshold = max(MAX_UNDAMPED_VARIANCE * median, 0.0 if has_all_rows else variances[-MAX_SAMPLED_COMPONENTS - 1])
    if not (is_damped := variances > threshold).any():
        return None
    variances, vectors = variances[is_damped], vectors[:, is_damped]
    if is_wide:
        vectors = z_scores.T @ (vectors / np.sqrt(variances))
    shrinkage = 1 - np.sqrt((knee * median + threshold) / (knee * median + variances))
    return Damping(means, vectors * invert_positive(deviations)[:, None], (vectors * shrinkage).T * deviations)

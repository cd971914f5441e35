"""Corrects for sequencing depth, which scales all counts of a row and so would correlate every pair of genes.

Dividing by the depth is not enough: in sparse counts the zeros and the variance still depend on it. The log depth is
therefore regressed out of each gene's mean afterwards (see `adjustment`), and out of its variance here.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from bnscale._utils.arrays import BoolArray, FloatArray, Int32Array, IntArray, UInt64Array
from bnscale._utils.jit import kernel
from bnscale._utils.random import create_rng
from bnscale.preprocessing.batch import RowBatch, compute_mean_std, fill_missing, invert_positive, iter_column_slices
from bnscale.preprocessing.noise import add_noise, draw_cell_uniforms, draw_column_keys
from bnscale.preprocessing.profile import ColumnSummary

MIN_GENES_FOR_DETECTION = 50
# A row is empty if it is below both this fraction of the median depth and this read count.
MIN_DEPTH_FRACTION, MIN_READS = 1 / 50, 20
ROWS_PER_KNOT, MAX_KNOTS = 40, 7
MIN_COINCIDENCES = 200.0  # from about this mean count on, a correlation's tails are close to Gaussian
MIN_CHECKED_VALUES, MAX_CHECKED_ROWS = 30, 200  # in count recovery
_LOG_BASES = (1.0, math.log(2), math.log(10), 0.0)


@dataclass(frozen=True)
class CountRecovery:
    """Recovers raw counts from normalized ones, as scanpy and Seurat store them.

    Dividing by a row's total spreads the noise of its largest genes over all others, which correlates them. In a
    sparse row the smallest positive value corresponds to one count, so the division can be inverted.
    """

    log_base: float  # ln of the base of the logarithm that was taken of 1 + value, or 0 if none was
    count_mask: FloatArray  # 1 for the columns that are counts

    def apply(self, batch: RowBatch) -> None:
        row_minima = np.full(len(batch.values), np.inf)
        _invert_logarithm(*batch.get_columns(), self.count_mask, self.log_base, row_minima)
        batch.scale_rows(1 / np.where(row_minima < np.inf, row_minima, 1.0))


def fit_count_recovery(sample: FloatArray, count_mask: FloatArray) -> CountRecovery | None:
    """Return the transform that maps nearly all of `sample` to integers, if any. By chance a tenth come close."""
    rows = sample[:: -(-len(sample) // MAX_CHECKED_ROWS)]
    for log_base in _LOG_BASES:
        if log_base * np.nanmax(rows * count_mask, initial=0.0) > 30:
            continue
        batch = RowBatch(np.array(rows, order="F"), np.arange(len(rows)))
        (recovery := CountRecovery(log_base, count_mask)).apply(batch)
        counts = batch.values[:, count_mask > 0]
        small = counts[(counts > 1.001) & (counts < 10.5)]
        is_integer = (np.abs(small - small.round()) < 0.05) & (small > 1.5)
        if len(small) >= MIN_CHECKED_VALUES and is_integer.mean() > 0.9:
            return recovery
    return None


@kernel
def _invert_logarithm(
    values: FloatArray, offsets: IntArray, rows: Int32Array | None, count_mask: FloatArray, log_base: float,
    row_minima: FloatArray,
) -> None:  # fmt: skip
    """Invert log(1 + x) in `RowBatch.get_columns`, and write each row's smallest positive value to `row_minima`."""
    for column in range(len(count_mask)):
        for index in range(offsets[column], offsets[column + 1]):
            if count_mask[column] and values[index] > 0:
                if log_base:
                    values[index] = math.exp(log_base * values[index]) - 1
                row = index - offsets[column] if rows is None else rows[index]
                row_minima[row] = min(row_minima[row], values[index])


def has_equal_totals(sample: FloatArray, count_mask: FloatArray) -> bool:
    """Return whether the rows of `sample` have been scaled to one total, as TPM are."""
    totals = fill_missing(sample) @ count_mask
    return bool(totals.std() < 0.01 * totals.mean())


@dataclass(frozen=True)
class SizeFactorEstimator:
    """Estimates a row's depth as a weighted total of its counts, relative to the average row's."""

    weights: FloatArray
    means: FloatArray
    dispersions: FloatArray  # a count's variance is mean + dispersion · mean²

    def estimate(self, counts: FloatArray) -> FloatArray:
        totals, expected = counts @ self.weights, self.means @ self.weights
        if np.isnan(totals).any():
            totals = fill_missing(counts) @ self.weights
            expected = ~np.isnan(counts) @ (self.means * self.weights)
        half_count = 0.5 * (self.means @ self.weights**2) / (self.means @ self.weights)
        return (totals + half_count) / (expected + half_count)

    def compute_log_variances(self, depths: FloatArray) -> FloatArray:
        """Return the sampling variance of the logarithm of each of the estimated `depths`."""
        poisson, overdispersion = self.weights**2 @ self.means, self.weights**2 @ (self.dispersions * self.means**2)
        return (poisson / depths + overdispersion) / (self.means @ self.weights) ** 2


@dataclass(frozen=True)
class DepthScaler:
    """Divides each row by a draw from the posterior of its depth.

    The point estimate would absorb some of each gene's noise and leave all genes negatively correlated, as fractions
    of a total are. The draw's error cancels that. With many genes the two hardly differ.
    """

    estimator: SizeFactorEstimator
    prior_mean: float  # of the true log depths
    prior_variance: float
    min_depth: float  # a row with a lower estimate is uninformative, and is treated as missing

    def apply(self, batch: RowBatch) -> None:
        batch.log_depths = self.draw_log_depths(batch)
        batch.scale_rows(np.exp(-batch.log_depths))

    def draw_log_depths(self, batch: RowBatch) -> FloatArray:
        """Return the log depths of `batch`, and set its rows below `min_depth` to NaN."""
        depths = self.estimator.estimate(batch.get_stored_values())
        error_variances = self.estimator.compute_log_variances(depths)
        reliability = self.prior_variance / (self.prior_variance + error_variances)
        normals = ndtri(draw_cell_uniforms(draw_column_keys(0, "depths", 1), batch.row_indices)[:, 0])
        offsets = reliability * (np.log(depths) - self.prior_mean) + np.sqrt(reliability * error_variances) * normals
        if (is_empty := depths < self.min_depth).any():
            batch.densify()
            batch.values[is_empty] = np.nan
        return self.prior_mean + np.where(is_empty, 0.0, offsets)


@dataclass(frozen=True)
class BinomialThinning:
    """Downsamples each row's reads to `depth`, and then divides by it.

    Discretized small counts mostly indicate which are zero, and that depends on the depth under any rescaling.
    """

    scaler: DepthScaler
    depth: float

    def apply(self, batch: RowBatch) -> None:
        ratios = self.depth * np.exp(-self.scaler.draw_log_depths(batch))
        for values, row, ratio in zip(batch.values, batch.row_indices.tolist(), ratios, strict=True):
            has_reads = (values > 0) & (self.scaler.estimator.weights > 0)
            # Shallower rows are scaled up to integers, or their small counts would form separate levels.
            reads = np.rint(values[has_reads] * max(ratio, 1.0)).astype(np.int64)
            values[has_reads] = create_rng(0, "thinning", row).binomial(reads, min(ratio, 1.0))
        batch.values /= self.depth


@dataclass(frozen=True)
class DetectionDepth:
    """In normalized data the number of detected genes is a proxy for the depth (Finak et al. 2015)."""

    count_mask: FloatArray  # 1 for the columns that are counts

    def apply(self, batch: RowBatch) -> None:
        batch.log_depths = np.log1p((batch.get_stored_values() > 0) @ self.count_mask)


def fit_depth_scaler(sample: FloatArray, count_mask: FloatArray) -> DepthScaler:
    """Weight each gene by its precision under a negative binomial, so that no few genes determine the depth."""
    # Exact sums keep equal means tied, which the median below relies on.
    means = fill_missing(sample).sum(axis=0) / np.maximum(len(sample) - np.isnan(sample).sum(axis=0), 1) * count_mask
    estimator, excess = SizeFactorEstimator(count_mask, means, np.zeros_like(means)), np.empty_like(means)
    for _ in range(3):
        depths = estimator.estimate(sample)[:, None]
        # The depth absorbs a fraction of each gene's noise, equal to the gene's contribution to the depth.
        unabsorbed = np.maximum(1 - estimator.weights * means / (estimator.weights @ means), 0.5)
        for genes in iter_column_slices(sample):
            squares = (sample[:, genes] - depths * means[genes]) ** 2 / (depths * unabsorbed[genes])
            excess[genes] = fill_missing(squares - means[genes]).sum(axis=0)
        dispersions = np.maximum(excess / depths.sum() * invert_positive(means**2), 0.0)
        # A gene that dominates the depth would appear to have no noise.
        dispersions = np.maximum(dispersions, 0.5 * np.median(dispersions[means >= np.median(means[means > 0])]))
        estimator = SizeFactorEstimator(count_mask / (1 + dispersions * means), means, dispersions)
    depths = estimator.estimate(sample)
    min_depth = min(MIN_DEPTH_FRACTION * np.median(depths), MIN_READS / means.sum())
    depths = depths[depths >= min_depth]
    variance = np.log(depths).var() - estimator.compute_log_variances(depths).mean()
    return DepthScaler(estimator, np.log(depths).mean(), max(variance, 1e-12), min_depth)


def fit_thinning(depths: FloatArray, scaler: DepthScaler) -> BinomialThinning:
    """Thin to the tenth percentile of `depths`, but keep at least a quarter of the median row's reads."""
    tenth_percentile, median = np.quantile(depths[depths >= scaler.min_depth], [0.1, 0.5])
    depth = max(tenth_percentile, median / 4)
    return BinomialThinning(replace(scaler, min_depth=depth / 2), depth)


def choose_depth_knots(log_depths: FloatArray) -> FloatArray:
    """Return the knots of the linear spline in `log_depths`: more with more rows, and none with a few."""
    knot_count = min(len(log_depths) // ROWS_PER_KNOT + 1, MAX_KNOTS)
    knots = np.unique(np.quantile(log_depths, (1 - np.cos(np.linspace(0, np.pi, knot_count))) / 2).round(6))
    return knots if len(knots) > 1 else np.empty(0)


@dataclass(frozen=True)
class DepthVarianceScaler:
    """Divides residuals by a power of the depth: shared heteroscedasticity would inflate chance correlations."""

    exponents: FloatArray
    mean_log_depth: float
    min_log_depth: float
    max_log_depth: float

    def apply(self, batch: RowBatch) -> None:
        assert batch.log_depths is not None
        offsets = self.mean_log_depth - batch.log_depths.clip(self.min_log_depth, self.max_log_depth)
        max_offset = max(self.mean_log_depth - self.min_log_depth, self.max_log_depth - self.mean_log_depth)
        batch.scale_exponentially(offsets, self.exponents, max_offset)


def fit_variance_scaler(residuals: FloatArray, log_depths: FloatArray) -> DepthVarianceScaler:
    """If variance ∝ depth^b, weighting `log_depths` by squared `residuals` shifts their mean by b × their variance."""
    low, high = np.quantile(log_depths, [0.01, 0.99])
    clipped = np.clip(log_depths, low, high)
    weights = fill_missing(residuals) ** 2
    weights *= invert_positive(weights.sum(axis=0))
    powers = (clipped - clipped.mean()) @ weights / max(clipped.var(), 1e-12)
    # A few large squares determine the power poorly, so it is shrunk according to its standard error.
    reliability = clipped.var() / (clipped.var() + 2 * np.einsum("ij,ij->j", weights, weights) + 1e-12)
    return DepthVarianceScaler(np.clip(powers * reliability, -1, 1) / 2, clipped.mean(), low, high)


@dataclass(frozen=True)
class Dither:
    columns: IntArray
    deviations: FloatArray
    keys: UInt64Array

    def apply(self, batch: RowBatch) -> None:
        if batch.factored is None:
            add_noise(batch.values.T, self.columns, self.deviations, self.keys, batch.row_indices)
        else:
            batch.factored.noise_variances[self.columns] += self.deviations**2


def fit_dither(sample: FloatArray, summary: ColumnSummary, is_excluded: BoolArray) -> Dither:
    """Fit noise for the genes that are detected so rarely that a Gaussian score would take coincidences for evidence.

    A correlation's tails are those of a count with mean N / (skewness · skewness)², and a gene detected in a fraction
    q of the rows has skewness 1/√q. Where its signal is a fraction s of the variance, that falls by s^1.5.
    """
    rates = summary.nonzero_counts / np.maximum(summary.observed_counts, 1)
    signal_fractions = np.cbrt(rates * np.sqrt(summary.row_count / MIN_COINCIDENCES))
    genes = np.flatnonzero((signal_fractions < 1) & (rates > 0) & (rates < 0.5) & ~is_excluded)
    deviations, typical = compute_mean_std(sample)[1][genes], np.sqrt(rates[genes])
    if deviations.any():  # a gene that is undetected in the sample is assumed to vary like the others
        typical *= np.median((deviations / typical)[deviations > 0])
    deviations = np.where(deviations > 0, deviations, typical) * np.sqrt(1 / signal_fractions[genes] - 1)
    return Dither(genes, deviations, draw_column_keys(0, "dither", len(genes)))

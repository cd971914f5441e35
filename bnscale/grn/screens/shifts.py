"""Each perturbation's unshrunken shift of each gene, with its standard error, by weighted least squares."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import splu

from bnscale._utils.arrays import BoolArray, FloatArray
from bnscale.grn.screens.design import ScreenTerms
from bnscale.grn.screens.sums import ScreenSums
from bnscale.io.dataset import split_range

MIN_GROUP_VARIANCE_ROWS = 10  # a perturbation with fewer rows uses the pooled variance alone
MIN_RESIDUAL_DEGREES = 2
MIN_CENTERING_COUNT = 10  # of the values whose median is subtracted
NORMAL_DEGREES = 1000  # from here on, Student's t is treated as normal
MAD_TO_DEVIATION = 1.4826
_RIDGE = 1e-6  # makes a collinear design solvable; the confounded terms get huge standard errors
_MAX_CONTRAST_VARIANCE = 30.0  # in units of one row's variance; only a confounded term exceeds it
_COLUMNS_PER_STEP = 256  # bounds the temporary arrays


@dataclass(frozen=True)
class Shifts:
    """Arrays of shape (perturbations, genes), in log2 units. Without information, an error is infinite."""

    estimates: np.ndarray
    errors: np.ndarray  # scaled so that estimate / error is standard normal without an effect
    common_shifts: np.ndarray  # shape (perturbations, 1): the shift of the median gene, which was subtracted
    perturbation_scales: np.ndarray
    gene_scales: np.ndarray

    @property
    def null_errors(self) -> np.ndarray:
        """The standard errors if no perturbation had an effect. Unlike `errors`, they vary little between samples."""
        return np.outer(self.perturbation_scales, self.gene_scales)

    @property
    def z_scores(self) -> np.ndarray:
        return self.estimates / self.errors


@dataclass(frozen=True)
class LinearFit:
    shifts: Shifts
    coefficients: np.ndarray  # shape (terms, genes), on the scale of the sums
    means: FloatArray  # of each gene, on the same scale
    variances: FloatArray  # of each gene's residuals, for a row of weight 1
    references: np.ndarray  # the coefficients of a perturbation without effects: 0, unless there are no controls
    weights: FloatArray  # the total weight of each perturbation's rows
    is_confounded: BoolArray  # for each perturbation: whether the covariates determine it


def fit_shifts(
    sums: ScreenSums, terms: ScreenTerms, is_included: BoolArray, is_linear: bool, has_depth: bool
) -> LinearFit:
    """Fit the design with `terms` to `sums`, for the genes in `is_included`, which are the first columns.

    If `is_linear`, the sums are of expression and not of its logarithm. If `has_depth`, the rows were divided by their
    depth, so each perturbation's shifts are relative to its median gene.
    """
    gram, columns, gene_count = sums.design_gram, terms.columns, len(is_included)
    term_weights, row_count = gram.diagonal(), sums.row_counts[0]
    ridge = sparse.diags_array(np.r_[0.0, np.full(len(term_weights) - 1, _RIDGE)])
    solver = splu((gram + ridge).tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0)
    contrast_variances, rank = _compute_contrast_variances(solver, terms)
    is_confounded = contrast_variances > _MAX_CONTRAST_VARIANCE

    coefficients, residual_squares = np.empty((len(term_weights), gene_count), np.float32), np.empty(gene_count)
    totals, total_squares = sums.moments[0, :gene_count].T
    means = totals / term_weights[0]
    centered_squares = np.maximum(total_squares - means * totals, 0.0)
    for genes in split_range(gene_count, _COLUMNS_PER_STEP):
        products = sums.moments[:, genes, 0] - gram[[0]].toarray().T * means[genes]
        coefficients[:, genes] = solution = solver.solve(products)
        residual_squares[genes] = centered_squares[genes] - np.einsum("ij,ij->j", solution, products)
    coefficients[0] += means
    residual_squares = np.maximum(residual_squares, 1e-12 * total_squares)

    differences: np.ndarray = coefficients[columns].copy()
    if not terms.control_count:
        differences -= compute_medians(differences[~is_confounded], axis=0)
    degrees = np.maximum(row_count - rank - sums.missing_counts[:gene_count], 0.0)
    if row_count - rank < MIN_RESIDUAL_DEGREES:
        variances, degrees = _estimate_variances_across_perturbations(differences, contrast_variances, terms)
    else:
        variances = residual_squares / np.maximum(degrees, 1)
    references = coefficients[columns.start] - differences[0]
    variances, degrees = moderate_variances(variances, degrees, means, is_included)

    estimates, errors = np.zeros((2, *differences.shape), np.float32)
    weights = np.maximum(term_weights[columns], _RIDGE)[:, None]
    group_counts = sums.row_counts[columns, None]
    for genes in split_range(gene_count, _COLUMNS_PER_STEP):
        group_sums, group_squares = sums.moments[columns, genes].transpose(2, 0, 1)
        group_squares = np.maximum(group_squares - group_sums**2 / weights, 0.0)
        # A perturbation's own variance includes that of the covariates, whose fraction is assumed to be the usual one.
        within_variances = group_squares.sum(axis=0) / max((group_counts - 1).clip(0).sum(), 1)
        group_scales = (group_counts >= MIN_GROUP_VARIANCE_ROWS) / np.maximum(group_counts - 1, 1)
        group_variances = (
            group_squares * group_scales * (variances[genes] / np.maximum(within_variances, variances[genes] + 1e-30))
        )
        shift, pooled_variances, group_variances = differences[:, genes], variances[genes], group_variances / weights
        reference_variances = pooled_variances * np.maximum(contrast_variances[:, None] - 1 / weights, 0.0)
        parts = [pooled_variances * contrast_variances[:, None], group_variances, reference_variances]
        if is_linear:
            shift, *parts = _convert_to_log2(shift, group_sums / weights, means[genes], 0.5 / weights, *parts)
        # A few outliers inflate a perturbation's own variance, whereas a few low values shrink it by chance.
        estimates[:, genes], errors[:, genes] = shift, np.sqrt(np.maximum(parts[0], parts[1] + parts[2]))
    is_unknown = is_confounded[:, None] | ~is_included | ~(errors > 0)
    estimates[is_unknown], errors[is_unknown] = 0.0, np.inf
    common_shifts = _estimate_common_shifts(estimates, errors, is_included & has_depth)
    estimates -= common_shifts * ~is_unknown
    if degrees.min() < NORMAL_DEGREES:
        errors *= _compute_t_inflation(np.abs(estimates / errors), degrees)
    gene_scales = np.sqrt(variances) / (np.log(2) * np.maximum(means, 1e-9) if is_linear else 1)
    scales = (np.maximum(scale, 1e-9).astype(np.float32) for scale in (np.sqrt(contrast_variances), gene_scales))
    shifts = Shifts(estimates, errors, common_shifts, *scales)
    return LinearFit(shifts, coefficients, means, variances, references, weights[:, 0], is_confounded)


def compute_medians(values: np.ndarray, axis: int) -> np.ndarray:
    """Return the medians of the matrix `values` along `axis`, as a matrix that broadcasts against it."""
    if not values.shape[axis]:
        return np.zeros((1, 1), values.dtype)
    ordered = np.sort(np.ascontiguousarray(np.moveaxis(values, axis, 1)))  # vectorized, and so faster than np.median
    return np.expand_dims((ordered[:, (ordered.shape[1] - 1) // 2] + ordered[:, ordered.shape[1] // 2]) / 2, axis)


def moderate_variances(
    variances: FloatArray, degrees: FloatArray, means: FloatArray, is_included: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Shrink `variances` with `degrees` of freedom toward their trend in `means` (Smyth 2004). Return both, updated.

    Only the genes in `is_included` determine the prior.
    """
    is_used = is_included & (degrees > 0) & (variances > 0)
    if is_used.sum() < MIN_CENTERING_COUNT or np.median(degrees[is_used]) >= NORMAL_DEGREES:
        return variances, np.maximum(degrees, 1)
    halves = degrees[is_used] / 2
    logarithms = np.log(variances[is_used]) - special.digamma(halves) + np.log(halves)
    ranks = np.argsort(np.argsort(means, kind="stable")) / len(means)
    trend = np.polyval(np.polyfit(ranks[is_used], logarithms, min(is_used.sum() // 30, 4)), ranks)
    excess = np.var(logarithms - trend[is_used]) - special.polygamma(1, halves).mean()
    candidates = np.geomspace(25, 0.1, 100)
    prior_half = np.interp(excess, special.polygamma(1, candidates), candidates)
    prior_variances = np.exp(trend + special.digamma(prior_half) - np.log(prior_half))
    total_degrees = degrees + 2 * prior_half
    return (degrees * variances + 2 * prior_half * prior_variances) / total_degrees, total_degrees


def _compute_contrast_variances(solver: sparse.linalg.SuperLU, terms: ScreenTerms) -> tuple[FloatArray, float]:
    """Return the variance of each perturbation's difference from the reference, and the rank of the design."""
    size, count = solver.shape[0], len(terms.perturbations)
    blocks = split_range(size, _COLUMNS_PER_STEP)
    diagonal = np.concatenate(
        [solver.solve(np.eye(size, block.stop - block.start, -block.start))[block].diagonal() for block in blocks]
    )
    variances, rank = diagonal[terms.columns], round(size - _RIDGE * diagonal[1:].sum())
    if terms.control_count:
        return variances, rank

    def subtract_mean(is_reference: BoolArray) -> FloatArray:
        average = np.zeros(size)
        average[terms.columns] = is_reference / is_reference.sum()
        covariances = solver.solve(average)
        return np.maximum(variances - 2 * covariances[terms.columns] + covariances @ average, 0.0)

    # A confounded perturbation must not be in the reference, so a typical one first identifies the others.
    typical = np.argsort(subtract_mean(np.ones(count, bool)), kind="stable")[count // 2]
    is_reference = subtract_mean(np.arange(count) == typical) <= _MAX_CONTRAST_VARIANCE
    if is_reference.sum() < 2:
        return np.full(count, 1 / _RIDGE), rank
    centered = subtract_mean(is_reference)
    # The variance of a median of normal values is π/2 times that of their mean.
    return centered + (np.pi / 2 - 1) * np.median(centered[is_reference]) / (is_reference.sum() - 1), rank


def _estimate_variances_across_perturbations(
    differences: np.ndarray, contrast_variances: FloatArray, terms: ScreenTerms
) -> tuple[FloatArray, FloatArray]:
    """Without replicates, assume that most perturbations do not shift a gene. Return variances and their degrees."""
    # Otherwise the noise of a single control row would be an effect of every perturbation.
    differences -= compute_medians(differences, axis=0)
    deviations = MAD_TO_DEVIATION * compute_medians(np.abs(differences) / np.sqrt(contrast_variances)[:, None], axis=0)
    # A median absolute deviation has the efficiency of a standard deviation of 37% as many values.
    return deviations[0].astype(np.float64) ** 2, np.full(deviations.shape[1], 0.37 * len(terms.perturbations))


def _convert_to_log2(
    differences: np.ndarray, group_means: FloatArray, means: FloatArray, half_counts: FloatArray,
    pooled_variances: FloatArray, group_variances: FloatArray, reference_variances: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:  # fmt: skip
    """Convert `differences` of mean counts to log2 fold changes, and likewise their three variances.

    The powers 2/3 and -1/3 of the fold change make z-scores close to those of a Poisson likelihood-ratio test. The
    delta method alone is too liberal for small counts.
    """
    baselines, group_means = np.maximum(group_means - differences, 0.0) + half_counts, group_means + half_counts
    roots = np.cbrt(group_means / baselines)
    roots[np.abs(roots - 1) < 1e-5] = 1 + 1e-5
    changes = 3 * np.log2(roots)
    # The variances are those of the average row. In other batches they follow the mean.
    scales = 1 / (baselines * (means + half_counts))
    pooled_slopes, group_slopes = changes / (1.5 * (roots**2 - 1)), changes / (3 * (1 - 1 / roots) * group_means)
    reference_variances = reference_variances * scales / np.log(2) ** 2
    return changes, pooled_variances * scales * pooled_slopes**2, group_variances * group_slopes**2, reference_variances


def _estimate_common_shifts(estimates: np.ndarray, errors: np.ndarray, is_used: BoolArray) -> np.ndarray:
    """Return the shift of all genes that dividing by the depth causes when a perturbation changes the total count."""
    genes = np.flatnonzero(is_used)
    if len(genes) < MIN_CENTERING_COUNT:
        return np.zeros((len(estimates), 1), np.float32)
    typical_errors = compute_medians(errors[:: -(-len(errors) // 64), genes], axis=0)[0]
    max_error = max(
        2 * np.quantile(typical_errors, 0.25, method="lower"), np.sort(typical_errors)[MIN_CENTERING_COUNT - 1]
    )
    return compute_medians(estimates[:, genes[typical_errors <= max_error]], axis=1)


def _compute_t_inflation(scores: np.ndarray, degrees: FloatArray) -> np.ndarray:
    """Return the ratio of t `scores` with `degrees` of freedom to the equivalent z-scores (Wallace 1959)."""
    ratios = np.maximum(scores**2 / degrees, 1e-9)
    return np.sqrt(ratios / np.log1p(ratios)) * (8 * degrees + 3) / (8 * degrees + 1)

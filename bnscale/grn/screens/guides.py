"""Compares the guides of each target, by two scores of their rows: the target itself, and the genes that respond.

Sums of all genes for each guide would multiply the memory by the number of guides per target. Instead, a second pass
projects each row's residuals under the pooled fit onto the signatures of its targets.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, special

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale._utils.jit import kernel
from bnscale.grn.screens.design import ScreenTerms
from bnscale.grn.screens.network import FLAG_LEVEL, assess_efficiencies, mark_responding_genes
from bnscale.grn.screens.scaling import RowScaler
from bnscale.grn.screens.shifts import LinearFit
from bnscale.grn.screens.sums import CsrArrays, get_csr_arrays, read_scaled_blocks
from bnscale.io.dataset import Shard

MAX_SIGNATURE_GENES = 50
MIN_REFERENCE_SCORE = 4.0  # the z-score of a target's stronger guides from which the others are compared with them
MIN_EFFECTIVE_RATIO = 0.25  # of a guide's effect to that of the stronger guides
MIN_PLAUSIBLE_RATIO = 0.5  # a guide that reaches this in either score is pooled even if that is not significant
_SCORE_COUNT = 2  # on target, and in trans
_MOMENT_COUNT = 5  # the sums of 1, the weight w, w · score, w · residual and w · residual²


@dataclass(frozen=True)
class SignatureModel:
    signatures: sparse.csr_array  # the weights of the genes; rows 2k and 2k + 1 are the scores of perturbation k
    coefficients: np.ndarray
    perturbation_indices: IntArray  # of each guide


@dataclass(frozen=True)
class GuideStatistic:
    """The `Statistic` of the moments of each guide's scores, of shape (guides, scores, moments)."""

    guide_count: int

    def chunk(self, batches: Iterable[FloatArray]) -> FloatArray:
        return sum(batches, np.zeros((self.guide_count, _SCORE_COUNT, _MOMENT_COUNT)))

    def combine(self, first: FloatArray, second: FloatArray) -> FloatArray:
        return first + second

    def finalize(self, state: FloatArray) -> FloatArray:
        return state

    def estimate_memory(self) -> int:
        return 8 * self.guide_count * _SCORE_COUNT * _MOMENT_COUNT


def make_signature_model(fit: LinearFit, terms: ScreenTerms, perturbation_indices: IntArray) -> SignatureModel:
    """Return the signatures in `fit` of the perturbations in `terms`, whose guides have `perturbation_indices`."""
    rows, genes = np.nonzero(mark_responding_genes(fit.shifts, terms))
    sizes = pd.Series(np.abs(fit.shifts.estimates[rows, genes] / fit.shifts.errors[rows, genes]))
    is_kept = sizes.groupby(rows).rank("first", ascending=False).to_numpy() <= MAX_SIGNATURE_GENES
    rows, genes = rows[is_kept], genes[is_kept]
    weights = (fit.coefficients[terms.columns][rows, genes] - fit.references[genes]) / fit.variances[genes]
    measured = terms.measured_indices
    measured = measured[np.isfinite(fit.shifts.errors[measured, terms.target_indices[measured]])]
    entries = np.r_[_SCORE_COUNT * measured, _SCORE_COUNT * rows + 1], np.r_[terms.target_indices[measured], genes]
    shape = _SCORE_COUNT * len(terms.perturbations), len(fit.means)
    signatures = sparse.csr_array((np.r_[np.ones(len(measured)), weights], entries), shape)
    return SignatureModel(signatures, fit.coefficients, perturbation_indices)


def read_guide_sums(
    model: SignatureModel, scaler: RowScaler, columns: Sequence[str], design: sparse.csr_array, *shards: Shard
) -> Iterator[FloatArray]:
    """Yield each block's moments under `model`. `design` has the guides' indicators after its terms.

    The other arguments are for `read_scaled_blocks`.
    """
    signatures, term_count = get_csr_arrays(model.signatures), len(model.coefficients)
    for block in read_scaled_blocks(scaler, columns, design, *shards):
        moments = np.zeros((len(model.perturbation_indices), _SCORE_COUNT, _MOMENT_COUNT))
        terms, guides = get_csr_arrays(block.design[:, :term_count]), get_csr_arrays(block.design[:, term_count:])
        _accumulate_scores(
            terms, guides, get_csr_arrays(block.values), block.factors, block.weights, block.fill_values, signatures,
            model.coefficients, model.perturbation_indices, moments, np.zeros(len(columns)),
        )  # fmt: skip
        yield moments


def assess_guides(
    moments: FloatArray, model: SignatureModel, fit: LinearFit, terms: ScreenTerms, is_linear: bool
) -> pd.DataFrame:
    """Return the estimates and flags of the guides table, from the `moments` under `model`.

    `fit` is the pooled fit of `terms`, to expression if `is_linear` and otherwise to its logarithm.
    """
    targets, efficiencies = model.perturbation_indices, assess_efficiencies(fit.shifts, terms)
    shifts, variances = _estimate_guide_shifts(moments, model, fit, terms)
    changes, errors = shifts[:, 0], np.sqrt(variances[:, 0])
    if is_linear:
        weights = np.maximum(moments[:, 0, 1], 1e-9)
        means, half_counts = moments[:, 0, 2] / weights, 0.5 / weights
        changes = np.log2((means + half_counts) / (np.maximum(means - changes, 0.0) + half_counts))
        # The variance is at least that of the controls, so it is relative to the larger mean or the geometric one.
        errors = errors / (np.log(2) * (means + half_counts) * np.exp2(np.maximum(-changes, 0) / 2))
    changes = np.where(np.isfinite(errors), changes - fit.shifts.common_shifts[targets, 0], np.nan)

    # From here on, a guide that works has positive values.
    directions = np.sign(efficiencies.doses[targets])
    shifts[:, 0] *= directions
    sizes = np.c_[np.nan_to_num(1 - np.exp2(-(directions * changes).clip(-30, 30))), shifts[:, 1]]

    def sum_by_target(values: FloatArray) -> FloatArray:
        return pd.DataFrame(values).groupby(targets).transform("sum").to_numpy()

    def average_by_target(values: FloatArray, weights: FloatArray) -> FloatArray:
        return sum_by_target(weights * values) / np.maximum(sum_by_target(weights), 1e-300)

    row_weights = moments[:, :, 1] * np.isfinite(variances)
    means = average_by_target(shifts, row_weights)
    stronger = row_weights * (shifts >= means - 1e-9 * np.abs(means))
    references = average_by_target(shifts, stronger)
    shares = stronger / np.maximum(sum_by_target(stronger), 1e-300)
    reference_variances = sum_by_target(shares**2 * np.where(stronger > 0, variances, 0.0))
    has_reference = references > MIN_REFERENCE_SCORE * np.sqrt(reference_variances)
    ratios = sizes / np.where(has_reference, np.maximum(average_by_target(sizes, stronger), 1e-9), np.nan)

    threshold, is_small = -special.ndtri(FLAG_LEVEL), ratios < MIN_EFFECTIVE_RATIO
    is_effective = ((shifts > threshold * np.sqrt(variances)) & ~is_small).any(axis=1)
    is_weaker = is_small & (references - shifts > threshold * np.sqrt(variances + reference_variances))
    columns = {
        "on_target_log2_fold_change": changes,
        "on_target_standard_error": np.where(np.isfinite(errors), errors, np.nan),
        "efficiency": efficiencies.compute_fractions(changes),
        "relative_response": ratios[:, 1],
        "effective": is_effective,
        "pooled": is_effective | (ratios >= MIN_PLAUSIBLE_RATIO).any(axis=1) | ~is_weaker.any(axis=1),
    }
    return pd.DataFrame(columns)


def _estimate_guide_shifts(
    moments: FloatArray, model: SignatureModel, fit: LinearFit, terms: ScreenTerms
) -> tuple[FloatArray, FloatArray]:
    """Return the shift of each guide's scores, and its variance, which is infinite without a signature or rows."""
    targets, entries = model.perturbation_indices, model.signatures.tocoo()
    differences = (
        fit.coefficients[terms.columns][entries.row // _SCORE_COUNT, entries.col] - fit.references[entries.col]
    )
    pooled_shifts, unit_variances = (
        np.bincount(entries.row, values, entries.shape[0]).reshape(-1, _SCORE_COUNT)[targets]
        for values in (entries.data * differences, entries.data**2 * fit.variances[entries.col])
    )
    row_counts, weights, _, sums, squares = moments.transpose(2, 0, 1)
    weights = np.maximum(weights, 1e-9)
    # The fit's weights are those of the replicates, if rows are averaged first, so a guide gets its share of them.
    shares = weights / np.bincount(targets, weights[:, 0])[targets, None]
    fit_weights, contrast_variances = fit.weights[targets, None], fit.shifts.perturbation_scales[targets, None] ** 2
    reference_variances = unit_variances * np.maximum(contrast_variances - 1 / fit_weights, 0.0)
    # The genes of a signature are correlated, which only the guide's own variance shows.
    own_variances = (squares - sums**2 / weights) / np.maximum(row_counts - 1, 1) / weights
    variances = reference_variances + np.maximum(unit_variances / (shares * fit_weights), own_variances)
    return pooled_shifts + sums / weights, np.where((unit_variances > 0) & (row_counts > 0), variances, np.inf)


@kernel
def _accumulate_scores(
    design: CsrArrays, guides: CsrArrays, values: CsrArrays, factors: FloatArray, weights: FloatArray,
    fill_values: FloatArray, signatures: CsrArrays, coefficients: np.ndarray, perturbation_indices: IntArray,
    moments: FloatArray, dense_row: FloatArray,
) -> None:  # fmt: skip
    """Add each row of `values` to the `moments` of its `guides`. `dense_row` is scratch space, filled with 0."""
    for row in range(len(weights)):
        weight, genes = weights[row], values[1][values[0][row] : values[0][row + 1]]
        stored = values[2][values[0][row] : values[0][row + 1]]
        for index in range(len(genes)):
            dense_row[genes[index]] = stored[index]
        for guide in guides[1][guides[0][row] : guides[0][row + 1]]:
            for kind in range(_SCORE_COUNT):
                signature, score, fitted = _SCORE_COUNT * perturbation_indices[guide] + kind, 0.0, 0.0
                for entry in range(signatures[0][signature], signatures[0][signature + 1]):
                    gene, loading = signatures[1][entry], signatures[2][entry]
                    value = fill_values[gene] if np.isnan(dense_row[gene]) else dense_row[gene] * factors[row]
                    score += loading * value
                    for term in range(design[0][row], design[0][row + 1]):
                        fitted += loading * design[2][term] * coefficients[design[1][term], gene]
                moments[guide, kind, 0] += weight > 0
                moments[guide, kind, 1] += weight
                moments[guide, kind, 2] += weight * score
                moments[guide, kind, 3] += weight * (score - fitted)
                moments[guide, kind, 4] += weight * (score - fitted) ** 2
        for gene in genes:
            dense_row[gene] = 0.0

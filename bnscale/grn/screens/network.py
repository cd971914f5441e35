"""Separates each perturbation's shifts into direct effects, and indirect effects through other perturbed genes.

In a linear network with the weights W, with or without feedback, the shift of gene j under perturbation k is the sum
over genes i of shift(k, i) · W(i, j). The term of k's own target is the direct effect. The other terms are known from
the perturbations of the mediators i, so the two parts are estimated in turn. The likelihood is that of the mean shifts,
so variation between cells that no perturbation causes cannot create an edge.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from bnscale._utils.arrays import BoolArray, FloatArray
from bnscale.grn.screens.coexpression import Coexpression
from bnscale.grn.screens.design import ScreenTerms
from bnscale.grn.screens.edge_priors import adjust_for_coexpression
from bnscale.grn.screens.shifts import MAD_TO_DEVIATION, MIN_GROUP_VARIANCE_ROWS, Shifts, compute_medians
from bnscale.grn.screens.shrinkage import DIRECT_DEVIATIONS, TOTAL_DEVIATIONS, fit_score_posterior

FLAG_LEVEL = 0.01  # of each of the two tests that can show that a perturbation did something
MIN_CENTERING_PERTURBATIONS = 20
MIN_MEDIATING_PROBABILITY = 0.05
MISFIT = 0.2  # the relative error of an indirect effect that is due to the linear model
NEGLIGIBLE_FRACTION = 0.025  # of the typical on-target change; many weak paths add up to effects of this size
_ITERATIONS = 6
_TOLERANCE = 0.25  # of the largest update, in standard errors


@dataclass(frozen=True)
class Efficiencies:
    """What each perturbation did to its own target."""

    changes: FloatArray  # log2 fold change; NaN if the target is not measured
    errors: FloatArray
    is_effective: BoolArray  # whether the target, or any other gene, shifted
    is_on_target: BoolArray  # whether `changes` measures the loss or gain of the target's activity
    typical_change: float

    @property
    def doses(self) -> FloatArray:
        """The log2 change of each target's activity."""
        return np.where(self.is_on_target, self.changes, self.typical_change)

    def compute_fractions(self, changes: FloatArray) -> FloatArray:
        """Convert on-target log2 `changes` to the fraction that is removed, or 1 − 1 / fold change if targets rise."""
        return 1 - np.exp2(np.sign(-self.typical_change) * changes.clip(-30, 30))


@dataclass(frozen=True)
class ScreenNetwork:
    """Arrays of shape (perturbations, genes). Effects are log2 fold changes under the perturbation."""

    probabilities: np.ndarray  # of a direct edge
    importances: np.ndarray
    direct_effects: np.ndarray  # not shrunken
    direct_errors: np.ndarray
    row_rates: FloatArray  # the prior probability of an edge, for each perturbation
    edge_rate: float  # the same, over all perturbations
    transmission: float  # the fraction of the predicted indirect effects that is observed


def mark_trans_effects(shifts: Shifts, terms: ScreenTerms) -> BoolArray:
    """Return the mask of the informative `shifts` of genes other than each perturbation's target in `terms`."""
    is_trans = np.isfinite(shifts.errors)
    is_trans[terms.measured_indices, terms.target_indices[terms.measured_indices]] = False
    return is_trans


def mark_responding_genes(shifts: Shifts, terms: ScreenTerms) -> BoolArray:
    """Return the mask of the trans `shifts` that pass a Bonferroni correction within each perturbation of `terms`."""
    is_trans = mark_trans_effects(shifts, terms)
    thresholds = -special.ndtri(FLAG_LEVEL / 2 / np.maximum(is_trans.sum(axis=1, keepdims=True), 1))
    return is_trans & (np.abs(shifts.z_scores) > thresholds.astype(np.float32))


def assess_efficiencies(shifts: Shifts, terms: ScreenTerms) -> Efficiencies:
    """Test whether each perturbation of `terms` has `shifts` of its target, or of any other gene."""
    entries = terms.measured_indices, terms.target_indices[terms.measured_indices]
    changes, errors = np.full((2, len(terms.perturbations)), np.nan)
    changes[entries[0]], errors[entries[0]] = shifts.estimates[entries], shifts.errors[entries]
    changes[np.isinf(errors)] = errors[np.isinf(errors)] = np.nan
    is_significant = np.abs(changes) > -special.ndtri(FLAG_LEVEL / 2) * errors
    has_trans_effect = mark_responding_genes(shifts, terms).any(axis=1)
    typical = float(np.quantile(changes[is_significant], 0.5, method="lower")) if is_significant.any() else -1.0
    # The transcript of a gene that is knocked out may rise a little, through feedback.
    is_on_target = is_significant & ((changes * typical > 0) | (np.abs(changes) > abs(typical) / 2))
    return Efficiencies(changes, errors, is_significant | has_trans_effect, is_on_target, typical)


def fit_network(
    shifts: Shifts,
    terms: ScreenTerms,
    efficiencies: Efficiencies,
    is_allowed: BoolArray,
    coexpression: Coexpression | None,
) -> ScreenNetwork:
    """Estimate the direct edges behind `shifts`, among those in `is_allowed`, which has the same shape.

    `coexpression` informs their priors.
    """
    is_trans = mark_trans_effects(shifts, terms)
    is_tested = is_trans & is_allowed & efficiencies.is_effective[:, None]
    estimates, variances = shifts.estimates, shifts.errors**2 + (NEGLIGIBLE_FRACTION * efficiencies.typical_change) ** 2
    if len(estimates) >= MIN_CENTERING_PERTURBATIONS:  # a shift under most perturbations is specific to none
        estimates = estimates - compute_medians(estimates, axis=0)
    mediators = np.flatnonzero(efficiencies.is_on_target)
    doses, dose_variances = _estimate_mediator_doses(estimates, shifts.errors, is_trans, terms, efficiencies)

    indirect, indirect_variances, transmission = np.zeros_like(estimates), np.float32(0), 0.0
    for iteration in range(_ITERATIONS + 1):
        residuals, errors = estimates - indirect, np.sqrt(variances + indirect_variances)
        # The prior includes ineffective perturbations: selecting rows by their scores would bias it on pure noise.
        posterior = fit_score_posterior(residuals / errors, is_trans & is_allowed, DIRECT_DEVIATIONS)
        probabilities = posterior.compute_probabilities()
        rows, genes = np.nonzero((probabilities > MIN_MEDIATING_PROBABILITY)[mediators])
        if iteration == _ITERATIONS or not len(rows):
            break
        entries, shape = (mediators[rows], genes), (len(mediators), estimates.shape[1])
        effects = sparse.csr_array((residuals[entries] * posterior.compute_factors(entries), (rows, genes)), shape)
        spreads = sparse.csr_array((errors[entries] * posterior.compute_deviations(entries), (rows, genes)), shape)
        predicted = np.ascontiguousarray(doses @ effects)
        # A change of a transcript need not change the activity of its protein, so the data sets the scale.
        weighted = predicted * is_trans / variances
        transmission = float(np.clip(np.vdot(weighted, estimates) / (np.vdot(weighted, predicted) + 1e-9), 0, 1))
        step = (transmission * predicted - indirect) / (2 if iteration else 1)
        if np.abs(step / errors * is_trans).max() < _TOLERANCE:
            break
        indirect += step
        uncertainty = np.hstack([doses**2, dose_variances]) @ sparse.vstack([spreads**2, effects**2])
        indirect_variances = transmission**2 * np.ascontiguousarray(uncertainty) + (MISFIT * indirect) ** 2

    edge_rate, row_rates = min(posterior.pooled_probability, 0.5), posterior.prior_weights[:, 1:].sum(axis=1)
    if coexpression:
        slopes = residuals / efficiencies.doses.astype(np.float32)[:, None]
        probabilities = adjust_for_coexpression(probabilities, row_rates, slopes, is_tested, coexpression, terms)
    probabilities = np.where(is_tested, probabilities, np.float32(edge_rate) * (is_trans & is_allowed))
    # Neither the median gene nor the total count is a certain reference, so the ranking uses their mean.
    sizes = np.abs(residuals + shifts.common_shifts / 2)
    importances = np.sqrt(probabilities) * sizes / np.sqrt(shifts.null_errors**2 + indirect_variances)
    importances /= np.sqrt(_estimate_noise_ratios(shifts, terms))
    return ScreenNetwork(probabilities, importances, residuals, errors, row_rates, edge_rate, transmission)


def _estimate_noise_ratios(shifts: Shifts, terms: ScreenTerms) -> np.ndarray:
    """Return a column with the spread of each perturbation's `shifts` relative to their null errors, at least 1.

    It is 1 for those of `terms` with enough rows for a variance of their own. With fewer, a noisy sample and a
    perturbation of most genes look alike, so the ranking divides by the root of the ratio.
    """
    rows = np.flatnonzero(terms.row_counts < MIN_GROUP_VARIANCE_ROWS)
    genes = np.flatnonzero(np.isfinite(shifts.errors[rows]).any(axis=0))
    scores = np.abs(shifts.estimates[np.ix_(rows, genes)]) / shifts.gene_scales[genes]
    ratios = np.ones((len(shifts.estimates), 1), np.float32)
    ratios[rows] = MAD_TO_DEVIATION * compute_medians(scores, axis=1) / shifts.perturbation_scales[rows, None]
    return np.maximum(ratios, 1)


def _estimate_mediator_doses(
    estimates: np.ndarray, errors: np.ndarray, is_trans: BoolArray, terms: ScreenTerms, efficiencies: Efficiencies
) -> tuple[np.ndarray, np.ndarray]:
    """Return each perturbation's shift of each mediator, relative to the mediator's own knockdown, and its variance."""
    genes = terms.target_indices[efficiencies.is_on_target]
    changes = efficiencies.changes[efficiencies.is_on_target].astype(np.float32)
    posterior, columns = fit_score_posterior(estimates / errors, is_trans, TOTAL_DEVIATIONS), np.s_[:, genes]
    deviations = np.where(is_trans[columns], errors[columns], 0) * posterior.compute_deviations(columns)
    return estimates[columns] * posterior.compute_factors(columns) / changes, (deviations / changes) ** 2

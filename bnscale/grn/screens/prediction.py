"""Predicts the effects of perturbations, including those that a screen did not do, from the tables of its run.

The effect of gene i on gene j is regressed, over the perturbed genes i, on evidence that does not use i's own
perturbation. The residuals of that regression give the intervals, so they are wide where the evidence is worthless.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import nnls

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale.exceptions import InputError, format_suggestion

NORMAL_QUANTILE = 1.959964  # of 95% intervals
MIN_TRAINING_PERTURBATIONS = 5
MAX_TRAINING_PAIRS = 1_000_000
NEGLIGIBLE_SLOPE = 0.05
_PAIR_SEPARATOR = re.compile(r"\s*[+,]\s*")


@dataclass(frozen=True)
class _Interval:
    """For each gene, an estimate and the distances to the bounds of its interval."""

    estimates: FloatArray
    below: FloatArray
    above: FloatArray


def predict_perturbations(tables: Mapping[str, pd.DataFrame], perturbations: Sequence[str]) -> pd.DataFrame:
    """Return the effects of each of `perturbations`, a gene or genes joined by "+", from the `tables` of a run."""
    if "perturbation_effects" not in tables:
        raise InputError(
            "This run has no perturbation_effects table. Learn with preset: expression and annotations.interventions."
        )
    if not perturbations:
        raise InputError("Name at least one gene to perturb.")
    predictor, frames = _Predictor(tables), []
    for perturbation in dict.fromkeys(perturbations):
        parts = [predictor.estimate_effects(gene) for gene in predictor.split_genes(perturbation)]
        # The model is linear in log expression, so the effects of a combination add up.
        estimates = np.sum([part.estimates for part in parts], axis=0)
        low = estimates - np.linalg.norm([part.below for part in parts], axis=0)
        high = estimates + np.linalg.norm([part.above for part in parts], axis=0)
        columns = {"target": predictor.genes, "log2_fold_change": estimates, "low": low, "high": high}
        frames.append(pd.DataFrame({"perturbation": perturbation, **columns}))
    return pd.concat(frames, ignore_index=True)


class _Predictor:
    def __init__(self, tables: Mapping[str, pd.DataFrame]) -> None:
        effects, summary = tables["perturbation_effects"], tables["perturbations"].set_index("perturbation")
        rows, perturbations = pd.factorize(effects["perturbation"])
        columns, self.genes = pd.factorize(effects["target"])
        self._known_names = dict.fromkeys([*tables["nodes"]["name"], *summary.index])
        matrices = np.zeros((3, len(perturbations), len(self.genes)))
        for matrix, name in zip(matrices, ("log2_fold_change", "low", "high"), strict=True):
            matrix[rows, columns] = effects[name]
        # A perturbation that failed says nothing about its target.
        self._all_perturbations, self._all_matrices = perturbations, matrices
        self._rows = np.flatnonzero(summary["effective"][perturbations])
        self._perturbations, self._estimates = perturbations[self._rows], matrices[0, self._rows]
        self._targets = self.genes.get_indexer(self._perturbations)
        self._doses = summary["dose"][self._perturbations].to_numpy()
        self._coexpression = tables.get("coexpression")

    def split_genes(self, perturbation: str) -> list[str]:
        """Return the distinct genes that `perturbation` names."""
        genes = [perturbation] if perturbation in self._known_names else _PAIR_SEPARATOR.split(perturbation.strip())
        for gene in genes:
            if gene not in self._known_names:
                suggestion = format_suggestion(gene, self._known_names)
                raise InputError(f"The gene {gene!r} was neither measured nor perturbed in this run.{suggestion}")
        return list(dict.fromkeys(genes))

    def estimate_effects(self, gene: str) -> _Interval:
        """Return the measured effects of `gene` if its perturbation was effective, and otherwise a prediction."""
        if gene in self._perturbations:
            estimates, low, high = self._all_matrices[:, self._all_perturbations.get_loc(gene)]
            return _Interval(estimates, estimates - low, high - estimates)
        if gene not in self.genes:
            raise InputError(
                f"Cannot predict the effects of {gene!r}: it has no effective perturbation, and its expression was "
                "not measured or was excluded (see left_out in nodes.parquet)."
            )
        coefficients, scale, score_coefficients, variance_coefficients = self._calibration
        index = self.genes.get_loc(gene)
        scores = self._build_features(np.array([index]))[0] @ coefficients
        estimates = _expand_scores(scores, scale) @ score_coefficients
        variances = self._build_variance_features(estimates[None])[0] @ variance_coefficients
        on_target = self._estimates[self._measured_rows, self._targets[self._measured_rows]]
        estimates[index], variances[index] = np.median(on_target), on_target.var(ddof=1)
        half_widths = NORMAL_QUANTILE * np.sqrt(variances)
        return _Interval(estimates, half_widths, half_widths)

    @cached_property
    def _measured_rows(self) -> IntArray:
        return np.flatnonzero(self._targets >= 0)

    @cached_property
    def _calibration(self) -> tuple[FloatArray, float, FloatArray, FloatArray]:
        """The coefficients of a score, its scale, and the coefficients of an effect and of its squared error."""
        if (count := len(rows := self._measured_rows)) < MIN_TRAINING_PERTURBATIONS:
            raise InputError(
                f"Predicting a perturbation that was not done, or that failed, needs {MIN_TRAINING_PERTURBATIONS} "
                f"effective perturbations of measured genes, but this run has {count}."
            )
        rows = rows[:: -(-count * len(self.genes) // MAX_TRAINING_PAIRS)]
        low, high = np.nan_to_num(self._all_matrices[1:, self._rows[rows]])
        # The centers of the intervals are close to the unshrunken estimates, whose errors are independent of the rest.
        observed, noise = (low + high) / 2, ((high - low) / (2 * NORMAL_QUANTILE)) ** 2
        is_used = (self._targets[rows, None] != np.arange(len(self.genes))) & (noise > 0)
        features, weights = self._build_features(self._targets[rows]), 1 / (noise[is_used] + np.median(noise[is_used]))
        roots = np.sqrt(weights)

        def regress(regressors: FloatArray) -> FloatArray:
            return np.linalg.lstsq(regressors[is_used] * roots[:, None], observed[is_used] * roots, rcond=None)[0]

        scores = features @ (coefficients := regress(features))
        expanded = _expand_scores(scores, scale := float(np.median(np.abs(scores))) + 1e-9)
        predicted = expanded @ (score_coefficients := regress(expanded))
        excess = ((observed - predicted) ** 2 - noise)[is_used]
        variance_features = self._build_variance_features(predicted)[is_used]
        variance_coefficients = nnls(variance_features * roots[:, None], excess * roots)[0]
        # An excess below the sampling error of the mean noise cannot be told from 0.
        variance_coefficients[0] = max(variance_coefficients[0], np.median(noise) * np.sqrt(2 / is_used.sum()))
        return coefficients, scale, score_coefficients, variance_coefficients

    @cached_property
    def _covariations(self) -> list[sparse.csr_array]:
        if (table := self._coexpression) is None:
            return []
        sources, targets = self.genes.get_indexer(table["source"]), self.genes.get_indexer(table["target"])
        shape = (len(self.genes),) * 2
        return [sparse.csr_array((table[name], (sources, targets)), shape) for name in ("covariance", "correlation")]

    @cached_property
    def _slopes(self) -> FloatArray:
        """The effects on other genes, per unit of each perturbed gene."""
        return self._estimates / self._doses[:, None] * (self._targets[:, None] != np.arange(len(self.genes)))

    @cached_property
    def _mean_squares(self) -> FloatArray:
        return (self._slopes**2).mean(axis=0)

    def _build_features(self, sources: IntArray) -> FloatArray:
        """Return the evidence for the effect of each of `sources` on each gene, of shape (sources, genes, features)."""
        slopes, rows, is_other = self._slopes, self._measured_rows, sources[:, None] != self._targets
        responses = slopes[:, sources].T  # of the sources to the other perturbations
        shared = responses @ slopes  # a common regulator explains a covariance; a shared response suggests a pathway
        norms = (responses**2).sum(axis=1, keepdims=True) + len(slopes) * self._mean_squares.mean() + 1e-12
        reverse = np.zeros_like(shared)
        reverse[:, self._targets[rows]] = responses[:, rows]
        mean_slopes = is_other @ slopes / is_other.sum(axis=1, keepdims=True)
        covariations = [matrix[sources].toarray() for matrix in self._covariations]
        # A gene that regulates the source covaries with it without being its target.
        downstream = [values / (1 + (reverse / NEGLIGIBLE_SLOPE) ** 2) for values in covariations]
        return np.stack([shared, shared / norms, reverse, mean_slopes, *covariations, *downstream], axis=-1)

    def _build_variance_features(self, predicted: FloatArray) -> FloatArray:
        return np.stack(np.broadcast_arrays(1.0, self._mean_squares, np.abs(predicted), predicted**2), axis=-1)


def _expand_scores(scores: FloatArray, scale: float) -> FloatArray:
    """Return `scores`, and copies that are shrunken below multiples of `scale`: most true effects are 0."""
    return np.stack([scores, *(scores**3 / (scores**2 + (factor * scale) ** 2) for factor in (4, 9))], axis=-1)

"""The design matrix of a screen: an intercept, one term for each perturbed gene, and the covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from bnscale._utils.arrays import BoolArray, Int32Array, IntArray
from bnscale.grn.screens.labels import Guides, read_guides
from bnscale.preprocessing.covariates import CovariateEncoder, describe_covariates, fit_covariate_encoders

UNMEASURED = -1
MIN_REGIMES_PER_BLOCK = 2


@dataclass(frozen=True)
class ScreenTerms:
    """The meaning of a design's columns: the intercept, `perturbations`, and then the covariate terms."""

    perturbations: Sequence[str]
    target_indices: IntArray  # of each perturbation's gene among the variables, or UNMEASURED
    row_counts: IntArray  # of each perturbation
    control_count: int

    @property
    def columns(self) -> slice:
        """The columns of the perturbations."""
        return slice(1, 1 + len(self.perturbations))

    @property
    def measured_indices(self) -> IntArray:
        """The indices of the perturbations whose target is a variable."""
        return np.flatnonzero(self.target_indices != UNMEASURED)


@dataclass(frozen=True)
class ScreenDesign:
    terms: ScreenTerms
    matrix: sparse.csr_array  # shape (rows, terms); an excluded row is zero, including its intercept
    guides: Guides
    notes: list[str]
    replicates: IntArray | None = None  # each row's replicate, if the rows of a replicate are averaged first

    @property
    def summed_matrix(self) -> sparse.csr_array:
        """The design of the pass over the rows: `matrix`, or an intercept and the indicators of the `replicates`."""
        if self.replicates is None:
            return self.matrix
        indicators = sparse.eye_array(self.replicates.max() + 1, format="csr")[self.replicates]
        intercepts = self.matrix[:, :1]
        return sparse.hstack([intercepts, indicators.multiply(intercepts)], format="csr")

    @property
    def replicate_matrix(self) -> sparse.csr_array:
        """The mean row of `matrix` for each replicate, which is `matrix` itself if each row is one."""
        if self.replicates is None:
            return self.matrix
        indicators = self.summed_matrix[:, 1:]
        return sparse.diags_array(1 / indicators.sum(axis=0).clip(1)) @ (indicators.T @ self.matrix).tocsr()

    def select_guides(self, is_pooled: BoolArray) -> "ScreenDesign":
        """Return the design of only the guides in `is_pooled`. A row that had no other guide is excluded."""
        columns = self.terms.columns
        indicators = self.guides.mark_perturbations(is_pooled)
        # As controls, these rows would add what remains of their guide's effects to the reference.
        is_kept = (indicators.sum(axis=1) > 0) | (self.guides.indicators.sum(axis=1) == 0)
        matrix = sparse.hstack([self.matrix[:, :1], indicators, self.matrix[:, columns.stop :]], format="csr")
        terms = replace(self.terms, row_counts=indicators.sum(axis=0).astype(np.int64))
        return replace(self, terms=terms, matrix=sparse.diags_array(is_kept.astype(np.float64)) @ matrix)

    def permute_rows(self, order: IntArray) -> "ScreenDesign":
        """Return the design in which row i has the labels of row `order[i]`."""
        guides = replace(self.guides, indicators=self.guides.indicators[order])
        replicates = None if self.replicates is None else self.replicates[order]
        return replace(self, matrix=self.matrix[order], guides=guides, replicates=replicates)


def build_design(
    labels: pd.DataFrame, covariates: pd.DataFrame, names: Sequence[str], groups: Int32Array | None = None
) -> ScreenDesign:
    """Return the design of rows with the target `labels` and `covariates`, whose variables are `names`.

    `groups` that contain several perturbations, such as donors, are a covariate. Otherwise they are the replicates.
    """
    guides, regimes = read_guides(labels, names)
    indicators = guides.mark_perturbations(np.ones(len(guides.names), bool))
    row_counts, control_count = indicators.sum(axis=0).astype(np.int64), int((np.diff(indicators.indptr) == 0).sum())
    terms = ScreenTerms(guides.genes, pd.Index(names).get_indexer(guides.genes), row_counts, control_count)
    replicates = None
    if groups is not None:
        replicates = np.unique(groups.astype(np.int64) * (regimes.max() + 1) + regimes, return_inverse=True)[1]
        if replicates.max() + 1 >= MIN_REGIMES_PER_BLOCK * (groups.max() + 1):
            covariates, replicates = covariates.assign(**{"annotations.groups": pd.Categorical(groups)}), None
    encoders = fit_covariate_encoders(covariates)
    blocks = [sparse.csr_array(np.ones((len(labels), 1))), indicators]
    blocks += [_encode_covariate(encoder, covariates[encoder.name]) for encoder in encoders]
    unmeasured_count = len(terms.perturbations) - len(terms.measured_indices)
    notes = [
        f"Found {len(terms.perturbations):,} perturbed genes ({unmeasured_count:,} not measured) "
        f"and {terms.control_count:,} control rows."
    ]
    if not terms.control_count:
        notes.append("No row is a control, so effects are relative to the median perturbation.")
    if encoders:
        notes.append(f"Adjusted the effects for {describe_covariates(encoders)}.")
    if replicates is not None:
        notes.append(f"Averaged the rows into {replicates.max() + 1:,} replicates, by annotations.groups.")
    return ScreenDesign(terms, sparse.hstack(blocks, format="csr"), guides, notes, replicates)


def _encode_covariate(encoder: CovariateEncoder, column: pd.Series) -> sparse.csr_array:
    encoded = encoder.encode(column)
    if encoder.kind != "categorical":
        return sparse.csr_array(encoded.astype(np.float64)[:, None])
    return sparse.eye_array(len(encoder.levels), format="csr")[encoded][:, 1:]

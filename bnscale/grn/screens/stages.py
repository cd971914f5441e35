"""The stages of a screen on the cluster. Rows stay in their shards, and each model is fitted in one task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bnscale._utils.progress import StageProgress
from bnscale.config.preprocessing import PrepareSettings
from bnscale.graph.constraints import EdgeConstraints
from bnscale.grn.screens import coexpression, guides, network, tables
from bnscale.grn.screens.coexpression import Coexpression
from bnscale.grn.screens.design import ScreenDesign, ScreenTerms
from bnscale.grn.screens.scaling import RowScaler, fit_row_scaler
from bnscale.grn.screens.shifts import LinearFit, fit_shifts
from bnscale.grn.screens.sums import ScreenStatistic, ScreenSums, read_scaled_blocks, sum_replicate_means
from bnscale.io.checkpoints.store import Checkpoint
from bnscale.io.dataset import Dataset
from bnscale.parallel.executor import Executor, Future
from bnscale.preprocessing.filtering import NumericColumns, find_uninformative
from bnscale.preprocessing.profile import ColumnSummary, profile_dataset
from bnscale.stats.gram import make_full_slice
from bnscale.stats.grouped import GroupedGramStatistic
from bnscale.stats.provider.reduce import compute_statistic

PROFILED_VALUES = 1 << 25
ROWS_PER_TERM = 64  # in one task, so that reading its rows takes longer than moving its sums
ROWS_PER_GUIDE_TASK = 1 << 15


class GeneSummary(NamedTuple):
    table: pd.DataFrame  # the columns of the node table that depend on the data alone
    nonzero_counts: np.ndarray
    notes: list[str]


class ScreenFit(NamedTuple):
    linear_fit: LinearFit
    genes: GeneSummary


@dataclass(frozen=True)
class ScreenReader:
    """Passes over the `columns` of `dataset`."""

    dataset: Dataset
    columns: NumericColumns
    settings: PrepareSettings
    executor: Executor

    @property
    def input_names(self) -> list[str]:
        return [*self.columns.names, *self.columns.depth_only_names]

    def fit_scaler(self, progress: StageProgress) -> tuple[RowScaler, str]:
        """Return the scaler of a sample of the shards, and a note."""
        indices = self._sample_shards(PROFILED_VALUES // len(self.input_names))
        shards, counts = (
            [items[index] for index in indices] for items in (self.dataset.shards, self.dataset.shard_row_counts)
        )
        sample = replace(self.dataset, shards=shards, shard_row_counts=counts)  # type: ignore[arg-type]
        profile = profile_dataset(sample, self.input_names, self.executor, progress)
        return self.executor.call(fit_row_scaler, profile, self.columns, self.settings)

    def fit_screen(
        self, design: ScreenDesign, scaler: RowScaler, checkpoint: Checkpoint, progress: StageProgress
    ) -> Future[ScreenFit]:
        """Sum all rows, as `scaler` scales them, unless `checkpoint` has the sums, and fit `design` to them."""
        if saved := checkpoint.load_on_worker(self.executor):
            sums = saved[1]
        else:
            matrix = design.summed_matrix
            statistic = ScreenStatistic(matrix.shape[1], len(self.input_names))
            calls = self._list_calls(matrix, scaler, self.dataset.group_shards(ROWS_PER_TERM * matrix.shape[1]))
            sums = compute_statistic(statistic, read_scaled_blocks, calls, self.executor, progress)
            checkpoint.save_on_worker(self.executor, None, sums)
        replicates = None if design.replicates is None else design.replicate_matrix
        arguments = design.terms, replicates, scaler, self.columns, self.settings, self.dataset.row_count
        return self.executor.submit(_fit_sums, sums, *arguments)

    def assess_guides(
        self, fit: Future[ScreenFit], design: ScreenDesign, scaler: RowScaler, checkpoint: Checkpoint,
        progress: StageProgress,
    ) -> pd.DataFrame:  # fmt: skip
        """Return the guides table of `design`, from the residuals of all rows under `fit` or from `checkpoint`."""
        linear_fit = self.executor.submit(attrgetter("linear_fit"), fit)
        model = self.executor.submit(guides.make_signature_model, linear_fit, design.terms, design.guides.gene_indices)
        if saved := checkpoint.load_on_worker(self.executor):
            sums = saved[1]
        else:
            matrix = sparse.hstack([design.matrix, design.guides.indicators], format="csr")
            groups = self.dataset.group_shards(ROWS_PER_GUIDE_TASK)
            calls = [(model, *call) for call in self._list_calls(matrix, scaler, groups)]
            statistic = guides.GuideStatistic(len(design.guides.names))
            sums = compute_statistic(statistic, guides.read_guide_sums, calls, self.executor, progress)
            checkpoint.save_on_worker(self.executor, None, sums)
        table = self.executor.call(guides.assess_guides, sums, model, linear_fit, design.terms, scaler.is_linear)
        return pd.concat([design.guides.to_frame(), table], axis="columns")

    def compute_coexpression(
        self, fit: Future[ScreenFit], design: ScreenDesign, scaler: RowScaler, progress: StageProgress
    ) -> Future[Coexpression] | None:
        """Return the coexpression of a sample of the shards' residuals under `fit`, if there are enough rows."""
        summary = self.executor.call(attrgetter("genes"), fit)
        genes = coexpression.select_genes(summary.nonzero_counts, summary.table["left_out"].isna().to_numpy())
        if len(genes) < 2 or design.matrix.shape[0] - design.matrix.shape[1] < coexpression.MIN_ROWS:
            return None
        linear_fit = self.executor.submit(attrgetter("linear_fit"), fit)
        model = self.executor.submit(coexpression.make_residual_model, linear_fit, genes, scaler.is_linear)
        groups = [slice(index, index + 1) for index in self._sample_shards(coexpression.count_sampled_rows(len(genes)))]
        calls = [(model, *call) for call in self._list_calls(design.matrix, scaler, groups)]
        statistic = GroupedGramStatistic(make_full_slice(len(genes)))
        grams = compute_statistic(statistic, coexpression.read_residuals, calls, self.executor, progress)
        return self.executor.submit(coexpression.estimate_coexpression, grams, genes)

    def _sample_shards(self, row_count: int) -> list[int]:
        """Return the indices of evenly spaced shards with about `row_count` rows."""
        shard_count = len(self.dataset.shards)
        count = int(np.clip(round(shard_count * row_count / self.dataset.row_count), 1, shard_count))
        return ((np.arange(count) + 0.49) * shard_count / count).astype(int).tolist()

    def _list_calls(
        self, matrix: sparse.csr_array, scaler: RowScaler, groups: Sequence[slice]
    ) -> list[tuple[Any, ...]]:
        """Return the arguments of `read_scaled_blocks` for each of the `groups` of shards."""
        shared = [self.executor.broadcast_value(value) for value in (scaler, tuple(self.input_names))]
        offsets = [*self.dataset.shard_offsets, self.dataset.row_count]
        return [
            (*shared, matrix[offsets[group.start] : offsets[group.stop]], *self.dataset.shards[group])
            for group in groups
        ]


def summarize_effects(fit: ScreenFit, terms: ScreenTerms) -> tuple[tables.TotalEffects, pd.DataFrame]:
    """Return the total effects in `fit` of the perturbations in `terms`, and the perturbations table."""
    shifts = fit.linear_fit.shifts
    effects = tables.estimate_total_effects(shifts, terms)
    return effects, tables.build_perturbation_table(effects, terms, network.assess_efficiencies(shifts, terms))


def estimate_edges(
    fit: ScreenFit, terms: ScreenTerms, sources: np.ndarray, constraints: EdgeConstraints, pairs: Coexpression | None
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the edges in `fit` that `constraints` allows, and diagnostics.

    The `terms` perturb the nodes `sources`. The coexpressed `pairs` inform the priors.
    """
    shifts = fit.linear_fit.shifts
    efficiencies = network.assess_efficiencies(shifts, terms)
    is_allowed = tables.mark_allowed_targets(constraints, sources, shifts.estimates.shape[1])
    fitted = network.fit_network(shifts, terms, efficiencies, is_allowed, pairs)
    diagnostics = {"edge_rate": fitted.edge_rate, "transmission": fitted.transmission}
    return tables.build_edge_table(fitted, efficiencies, sources, constraints), diagnostics


def _fit_sums(
    sums: ScreenSums, terms: ScreenTerms, replicates: sparse.csr_array | None, scaler: RowScaler,
    columns: NumericColumns, settings: PrepareSettings, row_count: int,
) -> ScreenFit:  # fmt: skip
    genes = slice(len(columns.names))
    observed_counts, nonzero_counts = row_count - sums.missing_counts[genes], sums.nonzero_counts[genes]
    means, mean_squares = sums.moments[0, genes].T / sums.design_gram[0, 0]
    variances = np.where(mean_squares - means**2 > 1e-12 * mean_squares, mean_squares - means**2, 0.0)
    deviations = np.sqrt(variances * row_count / (row_count - 1))
    # The filter uses the range only to find constant columns.
    ranges = means - deviations, means + deviations
    summary = ColumnSummary(row_count, observed_counts, observed_counts - nonzero_counts, *ranges, np.zeros(0, bool))
    left_out, notes = find_uninformative(summary, columns, settings)
    reasons = pd.Series(columns.names).map(left_out).astype(object)
    if missing_count := int(sums.missing_counts[genes].sum()):
        notes.append(f"Replaced {missing_count:,} missing values by their gene's mean, which attenuates effects.")
    if replicates is not None:
        sums = sum_replicate_means(sums, replicates)
    fit = fit_shifts(sums, terms, reasons.isna().to_numpy(), scaler.is_linear, scaler.depth_scaler is not None)
    table = pd.DataFrame(
        {"missing": 1 - observed_counts / row_count, "mean": means, "sd": deviations, "left_out": reasons}
    )
    return ScreenFit(fit, GeneSummary(table, nonzero_counts, notes))

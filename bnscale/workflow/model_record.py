"""What a run reports about the model that `model.score: auto` chose: run.json, the tables and the log."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from bnscale._utils.arrays import FloatArray, IntArray
from bnscale.exceptions import format_name_list
from bnscale.graph.dag import Edges
from bnscale.preprocessing.features import FeatureMap
from bnscale.preprocessing.log_scale import LogScale
from bnscale.preprocessing.outliers import RowScreening
from bnscale.scores.local_models.base import FeatureSpec
from bnscale.selection.select import ModelChoice
from bnscale.stats.group_offsets import GroupOffsets
from bnscale.stats.variables import VariableSummary


@dataclass(frozen=True)
class ModelSelection:
    features: FeatureSpec | None = None  # None if the plain model of the column types applies
    loadings: FloatArray | None = None
    evidence: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    uses_tables: bool = False
    feature_map: FeatureMap | None = None  # gives the columns of `features`
    log_scale: LogScale | None = None  # applied before that map

    def to_record(self, variables: VariableSummary) -> dict[str, Any]:
        """Return the `model` entry of run.json."""
        features, is_continuous = self.features, variables.is_continuous
        counts = {
            "nonlinear_pairs": features.count_nonlinear_pairs() if features else 0,
            "log_scale_variables": int(features.is_logged.sum()) if features and features.is_logged is not None else 0,
            "interactions": features.count_interactions() if features else 0,
        }
        if is_continuous.all() and not any(counts.values()):
            name = "linear-gaussian"
        elif features:
            name = "multinomial-additive" if self.uses_tables else "additive"
        else:
            name = "conditional-gaussian" if is_continuous.any() else "multinomial"
        factor_count = 0 if self.loadings is None else len(self.loadings)
        return {"type": name, **counts, "hidden_factors": factor_count, "evidence": self.evidence}

    def add_tables(self, tables: dict[str, pd.DataFrame], variables: VariableSummary) -> dict[str, pd.DataFrame]:
        """Return `tables` with the ordinal and log-scale variables marked, the interactions and the factor loadings."""
        features, labels = self.features, np.array(variables.names, object)
        if features and not variables.is_continuous.all():
            is_ordinal = features.has_value & (variables.level_counts[:-1] > 2)
            tables = tables | {"nodes": tables["nodes"].assign(ordinal=is_ordinal)}
        if features and self.log_scale:
            shifts = np.full(len(labels), np.nan)
            shifts[self.log_scale.columns] = self.log_scale.shifts
            tables = tables | {"nodes": tables["nodes"].assign(log_scale=features.is_logged, log_shift=shifts)}
        if features and (self.log_scale or len(features.interactions)):
            for key in (key for key in ("edges", "best_dag") if "nonlinear" in tables.get(key, ())):
                is_spline = features.mark_nonlinear(_get_edge_indices(tables[key], labels))
                tables = tables | {key: tables[key].assign(spline=is_spline)}
        if features and len(features.interactions) and "best_dag" in tables:
            edges = _get_edge_indices(tables["best_dag"], labels)
            triples = features.interactions[features.mark_active_interactions(edges)]
            table = pd.DataFrame(labels[triples[:, [1, 0, 2]]], columns=["source", "target", "modifier"])
            tables = tables | {"interactions": table}
        if self.loadings is None or not len(self.loadings):
            return tables
        factors, names = np.indices(self.loadings.shape).reshape(2, -1)
        columns = {"factor": factors + 1, "name": labels[names], "loading": self.loadings.ravel()}
        return tables | {"factor_loadings": pd.DataFrame(columns)}


def _get_edge_indices(table: pd.DataFrame, labels: np.ndarray) -> Edges:
    return pd.Index(labels).get_indexer(table[["source", "target"]].to_numpy().ravel()).reshape(-1, 2)


def _format_rows(rows: IntArray) -> str:
    listed = ", ".join(map(str, rows[:10].tolist()))
    return f"row{'s' * (len(rows) > 1)} {listed}{', ...' * (len(rows) > 10)} (counting from 0)"


def describe_screening(screening: RowScreening, names: Sequence[str]) -> list[str]:
    """Return the notes on the rows and cells that `screening` removes from the variables `names`."""
    notes = []
    if len(rows := screening.outlier_rows):
        notes.append(
            f"Excluded {len(rows):,} of the rows as outliers in most continuous variables: {_format_rows(rows)}."
        )
    if len(rows := screening.duplicate_rows):
        notes.append(f"Excluded {len(rows):,} of the rows as exact copies of an earlier row: {_format_rows(rows)}.")
    if len(rows := screening.masked_rows):
        columns = format_name_list(names[column] for column in np.unique(screening.masked_columns))
        notes.append(
            f"Treated {len(rows):,} of the values of {columns} as missing, because they are extreme and no other "
            f"variable explains them: {_format_rows(np.unique(rows))}."
        )
    return notes


def describe_choice(choice: ModelChoice, variables: VariableSummary, offsets: GroupOffsets | None) -> list[str]:
    """Return the notes on the terms of `choice` and the group `offsets`."""
    notes, features = [], choice.features
    if offsets:
        kind = "fixed" if offsets.lost_dof else "random"
        notes.append(
            f"Removed the offsets of annotations.groups as {kind} effects; they are {offsets.median_fraction:.0%} of "
            "the median feature's variance."
        )
    if choice.uses_tables:
        notes.append("Used probability tables among the discrete variables, because most edges connect them.")
    if ordinal := list(compress(variables.names, features.has_value & (variables.level_counts[:-1] > 2))):
        notes.append(f"Modeled {format_name_list(ordinal)} by their numeric values, as ordinal variables.")
    if pair_count := features.count_nonlinear_pairs():
        notes.append(f"Added non-linear terms for {pair_count:,} of the pairs, where they fit better than a line.")
    if features.is_logged is not None:
        names = format_name_list(compress(variables.names, features.is_logged))
        notes.append(f"Modeled {names} on a log scale, on which their effects and noise are additive.")
    if count := features.count_interactions():
        notes.append(f"Added {count:,} interaction{'s' * (count > 1)} of two parents; see interactions.parquet.")
    if inflation := choice.evidence.get("inflation"):
        notes.append(
            f"Weighted the rows as {variables.row_count * features.row_weight:,.0f} independent ones, because no "
            f"sparse graph fits: the test statistics of absent edges are inflated {inflation:.3g} times."
        )
    if count := len(choice.loadings):
        gains = choice.evidence["factor_bic_gains"]
        reason = f", which improved BIC by {gains[count - 1]:,.0f}" if gains else ""
        notes.append(f"Conditioned on {count} hidden factor{'s' * (count > 1)}{reason}; see factor_loadings.parquet.")
    return notes

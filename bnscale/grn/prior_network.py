"""Reads `knowledge.prior_network`, and matches it to the measured genes."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from bnscale._utils.arrays import FloatArray
from bnscale._utils.progress import log
from bnscale.config.knowledge import KnowledgeSettings
from bnscale.exceptions import InputError, format_name_list
from bnscale.io.edge_frames import read_edge_frame
from bnscale.io.lists import read_names

MIN_UNMEASURED_TARGETS = 3  # fewer do not determine the activity of a regulator without RNA
MIN_TARGETS = 2
_SETTING = "knowledge.prior_network"
# Column headings in order of preference. "2" is the third column of a file without a header.
_SOURCE_HEADINGS = ("source_genesymbol", "source", "tf", "regulator", "from", "gene1")
_TARGET_HEADINGS = ("target_genesymbol", "target", "to", "gene2")
_WEIGHT_HEADINGS = ("weight", "mor", "sign", "mode", "label", "2")
_WEIGHT_BY_WORD = {"": 1, "na": 1, "nan": 1, "unknown": 1, "activation": 1, "+": 1, "repression": -1, "-": -1}


@dataclass(frozen=True)
class PriorNetwork:
    regulators: Sequence[str]  # sorted; not all of them need be genes
    genes: Sequence[str]
    weights: sparse.csr_array  # shape (genes, regulators); the sign is the mode of regulation
    counts: dict[str, int]  # of the listed rows, by what became of them

    def compute_digest(self) -> str:
        """Return a hash that depends on the edges in use, and not on their order or file format."""
        arrays = self.weights.indptr.astype(np.int64), self.weights.indices.astype(np.int64), self.weights.data
        return hashlib.sha256(b"".join([repr(self.regulators).encode(), *map(np.ndarray.tobytes, arrays)])).hexdigest()

    def describe(self) -> str:
        """Return a note on how many edges are used and skipped."""
        counts = self.counts
        return (
            f"Using {counts['edges']:,} edges of {len(self.regulators):,} regulators "
            f"({counts['unmeasured_regulators']:,} unmeasured) from the {counts['rows']:,} rows of {_SETTING}. Skipped "
            f"{counts['unmeasured_target_rows']:,} rows with an unmeasured target, and "
            f"{counts['excluded_source_rows']:,} whose source is not a regulator or has too few measured targets."
        )


def read_prior_network(settings: KnowledgeSettings, genes: Sequence[str]) -> PriorNetwork:
    """Return the edges of `settings.prior_network` into `genes`, for the sources that `settings.regulators` allows."""
    table = _read_table(settings.prior_network)
    sources, targets = (_get_names(table, headings) for headings in (_SOURCE_HEADINGS, _TARGET_HEADINGS))
    weights, gene_index = _get_weights(table), pd.Index(genes)
    rows, source_genes = (gene_index.get_indexer(names.categories)[names.codes] for names in (targets, sources))
    _check_overlap(list(targets.categories), genes)
    is_edge = (rows >= 0) & (rows != source_genes) & (weights != 0)
    edges = pd.DataFrame({"row": rows, "column": sources.codes, "weight": weights})[is_edge]
    edges = edges.groupby(["row", "column"], as_index=False)["weight"].mean()
    edges["weight"] = edges["weight"].replace(0.0, np.abs(weights).mean())  # listed with both signs

    names = sources.categories
    is_measured, target_counts = names.isin(genes), np.bincount(edges["column"], minlength=len(names))
    is_used = target_counts >= np.where(is_measured, 1, MIN_UNMEASURED_TARGETS)
    if settings.regulators is not None:
        listed = read_names(settings.regulators, set(genes))
        # A list that was cut to the measured genes says nothing about the others.
        is_used &= names.isin(listed) | (~is_measured & set(listed).issubset(genes))
    weight_matrix = sparse.csr_array((edges["weight"], (edges["row"], edges["column"])), (len(genes), len(names)))
    weight_matrix = weight_matrix[:, np.flatnonzero(is_used)].astype(np.float32)
    weight_matrix.sort_indices()
    if np.count_nonzero(np.diff(weight_matrix.indptr)) < MIN_TARGETS:
        raise InputError(
            f"{_SETTING} links fewer than {MIN_TARGETS} measured genes to a regulator. Its sources are "
            f"{format_name_list(names, 3)}: check them against knowledge.regulators and the data's gene names."
        )
    counts = {
        "rows": len(table),
        "edges": weight_matrix.nnz,
        "unmeasured_regulators": int((is_used & ~is_measured).sum()),
        "unmeasured_target_rows": int((rows < 0).sum()),
        "excluded_source_rows": int(((rows >= 0) & ~is_used[sources.codes]).sum()),
    }
    return PriorNetwork(names[is_used].tolist(), genes, weight_matrix, counts)


def _read_table(value: pd.DataFrame | str) -> pd.DataFrame:
    table = value if isinstance(value, pd.DataFrame) else read_edge_frame(value)
    if table.empty:
        raise InputError(f"{_SETTING} has no edges. Give it the columns source, target and optionally weight.")
    table = table.rename(columns=lambda heading: str(heading).strip().casefold())
    return table.loc[:, ~table.columns.duplicated()]


def _get_names(table: pd.DataFrame, headings: Sequence[str]) -> pd.Categorical:
    """Return the first column of `table` among `headings`, with sorted text categories."""
    heading = next((heading for heading in headings if heading in table), None)
    if heading is None:
        raise InputError(f"{_SETTING} needs the columns source and target, but has {format_name_list(table.columns)}.")
    codes, labels = pd.factorize(table[heading])
    names = pd.Categorical([*(str(label).strip() or None for label in labels), None])[codes]
    if names.isna().any():
        raise InputError(f"{_SETTING}: edge {names.isna().argmax() + 1:,} has no {heading}. Remove that row.")
    return names


def _get_weights(table: pd.DataFrame) -> FloatArray:
    """Return each row's signed weight, which is 1 where `table` has none."""
    heading = next((heading for heading in _WEIGHT_HEADINGS if heading in table), None)
    if heading is None:
        if not {"is_stimulation", "is_inhibition"} <= set(table):  # OmniPath's columns
            return np.ones(len(table))
        is_true = table[["is_stimulation", "is_inhibition"]].astype(str).isin(["True", "TRUE", "true", "1"])
        return np.where(is_true["is_inhibition"] & ~is_true["is_stimulation"], -1.0, 1.0)
    if pd.api.types.is_numeric_dtype(table[heading]):
        weights = table[heading].to_numpy(np.float64, na_value=1.0)
    else:
        codes, labels = pd.factorize(table[heading])
        words = pd.Series([*labels, ""], dtype=str).str.strip().str.casefold().replace({",": ".", "−": "-"}, regex=True)
        weights = pd.to_numeric(words, errors="coerce").fillna(words.map(_WEIGHT_BY_WORD)).to_numpy(np.float64)[codes]
    if len(invalid := np.flatnonzero(~np.isfinite(weights))):
        raise InputError(
            f"{_SETTING}: edge {invalid[0] + 1:,} has the weight {table[heading].iloc[invalid[0]]!r}. "
            "Use a finite number, Activation or Repression."
        )
    return weights


def _check_overlap(targets: Sequence[str], genes: Sequence[str]) -> None:
    """Raise InputError if `targets` match no `genes`, or if most matches need a change of letter case."""
    match_count = len(set(targets) & set(genes))
    folded_count = len(set(map(str.casefold, targets)) & set(map(str.casefold, genes)))
    if not match_count or folded_count > 2 * match_count:
        cause = "They differ in letter case, as human and mouse genes do. " if folded_count else ""
        raise InputError(
            f"Only {match_count:,} of the {len(targets):,} targets in {_SETTING} ({format_name_list(targets, 3)}) are "
            f"among the variables ({format_name_list(genes, 3)}). {cause}Use the data's organism and identifiers."
        )
    if folded_count > match_count:
        log.warning("%s: skipped %d targets that differ in letter case", _SETTING, folded_count - match_count)

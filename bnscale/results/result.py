"""The Python object for a finished run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bnscale.exceptions import InputError, format_suggestion
from bnscale.results.links import DEFAULT_THRESHOLD, RunRecord, Tables, build_link_table, expand_undirected_edges

# The methods import lazily, so that loading a run imports neither Numba nor matplotlib.
if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from scipy.sparse import csr_matrix

    from bnscale.models.effects.report import Effect
    from bnscale.preprocessing.fitted import FittedPreprocessing


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A run's output `tables` by name, its record `run` (run.json), and its output directory `folder`, if any."""

    tables: Tables
    run: RunRecord
    folder: Path | str | None = None
    preprocessing_bytes: bytes | None = None
    data: Any = None  # the in-memory table that `learn` was given; it is never saved

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"data": None}  # a pickled run holds no rows either

    @property
    def preprocessing(self) -> FittedPreprocessing:
        """The run's fitted preprocessing, which can transform new rows."""
        from bnscale.preprocessing.fitted import FittedPreprocessing

        if self.preprocessing_bytes is None:
            raise InputError("This run has no preprocessing.zip. Run it again with --overwrite to create one.")
        return FittedPreprocessing.from_bytes(self.preprocessing_bytes)

    @property
    def edges(self) -> pd.DataFrame:
        """Both directions of each pair, with their probabilities and effects, by descending importance."""
        return self.table("edges")

    @property
    def best_dag(self) -> pd.DataFrame:
        """The edges of the highest-scoring DAG that the run found."""
        return self.table("best_dag")

    @property
    def cpdag(self) -> pd.DataFrame:
        """The edges of that DAG's equivalence class."""
        return self.table("cpdag")

    @property
    def consensus(self) -> pd.DataFrame:
        """A DAG of the pairs with an adjacency above 0.5."""
        return self.table("consensus")

    @property
    def nodes(self) -> pd.DataFrame:
        """Each variable's type, degrees and summary statistics."""
        return self.table("nodes")

    @property
    def regulons(self) -> pd.DataFrame:
        """Each regulator's targets, as `source`, `target` and signed `weight`."""
        if "regulons" not in self.tables:
            raise InputError(
                "This run has no regulons. Run it again with preset: expression, knowledge.regulators and --overwrite."
            )
        return self.tables["regulons"]

    @property
    def converged(self) -> bool:
        """Whether the run met its stopping rule before a budget ended it."""
        return self.run["converged"]

    @property
    def best_log_score(self) -> float | None:
        """The log score of `best_dag`, without the structure prior."""
        return self.run["best_log_score"]

    def table(self, name: str) -> pd.DataFrame:
        """Return the output table called `name`."""
        if name not in self.tables:
            available, suggestion = ", ".join(sorted(self.tables)), format_suggestion(name, self.tables)
            raise InputError(f"This {self.run['method']} run has no table {name!r}, only {available}.{suggestion}")
        return self.tables[name]

    def to_networkx(self, table: str | None = None, threshold: float = 0.5) -> nx.DiGraph:
        """Return `table` (default: the best DAG, else the CPDAG) as a graph of all variables, with edge attributes.

        An undirected edge of "cpdag" appears in both directions; "edges" is filtered to probability ≥ `threshold`.
        """
        import networkx as nx

        table = table or ("best_dag" if "best_dag" in self.tables else "cpdag")
        edges = self.table(table)
        if table == "edges":
            edges = edges[edges["probability"] >= threshold]
        if table == "cpdag":
            edges = expand_undirected_edges(edges)
        graph = nx.DiGraph()
        graph.add_nodes_from(self.nodes["name"])
        graph.add_edges_from((edge.pop("source"), edge.pop("target"), edge) for edge in edges.to_dict("records"))
        return graph

    def links(self, threshold: float = DEFAULT_THRESHOLD, graph: str | None = None) -> pd.DataFrame:
        """Return one row per pair with adjacency ≥ `threshold`, or per edge of the table named by `graph`."""
        return build_link_table(self.tables, graph, threshold)

    def to_pyscenic(self) -> pd.DataFrame:
        """Return the ranked `TF`, `target`, `importance` table that pySCENIC's `modules_from_adjacencies` takes."""
        from bnscale.results.export.formats import convert_to_pyscenic

        return convert_to_pyscenic(self.tables, self.run)

    def to_sparse(self, names: Iterable[str] | None = None, column: str | None = None) -> csr_matrix:
        """Return `column` of the edges (default: probability) as a source-by-target matrix in the order of `names`.

        Example:
            adata.varp["bnscale"] = result.to_sparse(adata.var_names)
        """
        from bnscale.results.matrices import build_edge_matrices

        column = column or ("probability" if "edges" in self.tables else "importance")
        return build_edge_matrices(self.tables, self.nodes["name"] if names is None else names, [column])[column]

    def export(
        self,
        path: str | Path,
        format: str | None = None,
        *,
        threshold: float | None = None,
        top: int | None = None,
        graph: str | None = None,
        into: str | Path | None = None,
        overwrite: bool = False,
    ) -> int:
        """Write the network to `path`, replacing a file only with `overwrite`, and return the number of edges written.

        `format` is graphml, csv, xlsx, dot, gmt, h5ad or pyscenic; all but the last are inferred from the suffix. The
        first four contain the pairs with adjacency ≥ `threshold` (default 0.5), the `top` most important, or one
        `graph` such as best_dag; gmt contains the regulons, and the last two the full ranking. An h5ad output can be a
        copy of the file `into`.
        """
        from bnscale.results.export.formats import export_network

        return export_network(self.tables, self.run, path, format, graph, threshold, top, into, overwrite)

    def relations(self, sources: Sequence[str] | str | None = None) -> pd.DataFrame:
        """Return the ancestor and Markov-blanket probabilities and the causal effects of `sources` (default: all)."""
        from bnscale.results.relations import add_regression_effects, compute_relations

        names = [sources] if isinstance(sources, str) else list(() if sources is None else sources)
        return add_regression_effects(self, compute_relations(self.tables, self.run, names))

    def estimate_effect(
        self, source: str, target: str, data: Any = None, *, values: Sequence[Any] | None = None, state: Any = None,
        level: float = 0.95, **settings: Any,
    ) -> Effect:  # fmt: skip
        """Return the total effect of `source` on `target` given a path, with an interval of probability `level`.

        `data` defaults to the run's table. `values` are two values of `source` to compare, and `state` selects a
        state of a discrete `target`. `settings` are `data` and `cluster` config keys.
        """
        from bnscale.models.effects.total import estimate_effect

        return estimate_effect(self, source, target, data, values, state, level, settings)

    def predict_perturbation(self, genes: Iterable[str] | str) -> pd.DataFrame:
        """Return the log2 fold changes, with 95% intervals, from perturbing each of `genes`. "A+B" is a combination."""
        from bnscale.grn.screens.prediction import predict_perturbations

        return predict_perturbations(self.tables, [genes] if isinstance(genes, str) else list(genes))

    def score_activity(self, data: Any = None, **settings: Any) -> pd.DataFrame:
        """Return each regulator's activity (columns) in each sample (rows) of `data`, by default the run's data.

        `data` is any input of `bnscale.learn`, in the units of the training data. `settings` are `data` and `cluster`
        config keys, such as `**{"data.layer": "counts"}`.

        Example:
            adata.obsm["bnscale_activity"] = result.score_activity(adata)
        """
        from bnscale.results.activity import score_activity

        return score_activity(self, data, settings)

    def find_marker_regulators(self, data: Any = None, *, group_by: str, **settings: Any) -> pd.DataFrame:
        """Test each regulator's activity in each level of the column `group_by` of `data` against the other samples.

        The test's unit is the donor if annotations.groups is set, in the run or in `settings`, and else the sample.
        """
        from bnscale.results.activity import find_marker_regulators

        return find_marker_regulators(self, data, group_by, settings)

    def plot_activity(self, markers: pd.DataFrame, top: int = 5, *, ax: Axes | None = None) -> Axes:
        """Draw on `ax` a heatmap of the `top` regulators of each group in `markers`, from `find_marker_regulators`."""
        from bnscale.results.plots import plot_activity

        return plot_activity(markers, top, ax)

    def plot_effects(
        self, effects: str | Effect | Iterable[str | Effect] | pd.DataFrame | None = None, top: int = 30, *,
        ax: Axes | None = None,
    ) -> Axes:  # fmt: skip
        """Draw on `ax` the `effects`: perturbed genes of a screen (default: all), or estimates of total effects.

        One perturbation gives a forest plot of its `top` targets, and several give a heatmap of the `top` perturbations
        and targets. `effects` may also be a table from `predict_perturbation`, or results of `estimate_effect`.
        """
        from bnscale.results.effect_plots import plot_effects

        return plot_effects(self.tables, effects, top, ax)

    def plot(self, threshold: float = DEFAULT_THRESHOLD, *, around: str | None = None, ax: Axes | None = None) -> Axes:
        """Draw on `ax` the pairs with adjacency ≥ `threshold`: all, or those that include the variable `around`.

        At most the 200 most probable are drawn. If `ax` is too small for all labels, the hubs are labeled first.
        """
        from bnscale.results.plots import plot_network

        return plot_network(self.tables, self.run, threshold, around, ax)

    def plot_regulators(self, top: int = 20, *, ax: Axes | None = None) -> Axes:
        """Draw on `ax` the edge counts, by sign, of the `top` variables with the most children."""
        from bnscale.results.plots import plot_regulators

        return plot_regulators(self.tables, self.run, top, ax)

    def plot_convergence(self) -> Figure:
        """Draw the trace of the chains or bags, and the remaining Monte Carlo errors."""
        from bnscale.results.plots import plot_convergence

        return plot_convergence(self.tables, self.run)

    def to_html(self, markers: pd.DataFrame | None = None) -> str:
        """Return the contents of report.html, with an activity heatmap of `markers`, from `find_marker_regulators`."""
        from bnscale.results.activity_markers import build_marker_table
        from bnscale.results.html import render_page

        added = {} if markers is None else {"activity_markers": build_marker_table(markers)}
        return render_page({**self.tables, **added}, self.run)

    def summary(self) -> str:
        """Return the top edges, the convergence verdict and the output directory as text."""
        from bnscale.results.text import format_summary

        return format_summary(self.tables, self.run, self.folder)

    __repr__ = summary

    def _repr_html_(self) -> str:
        from bnscale.results.notebook import render_summary_html

        return render_summary_html(self.tables, self.run, self.folder)

"""Reading a DAG from any supported source, and queries that need no parameters."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from bnscale.exceptions import InputError
from bnscale.graph import separation
from bnscale.io.lists import read_edge_table, read_numbers
from bnscale.models.additive import Logistic
from bnscale.models.formats.files import is_network_file, read_network
from bnscale.models.network import Names, Network, sort_topologically
from bnscale.models.units import UnitTransform

GraphLike = Any  # any input of `read_dag`
Edge = tuple[str, str]
Interaction = tuple[str, str, str]  # two parents, then their child


@dataclass(frozen=True)
class ModelSpec:
    """How parents act on their children. By default, each configuration of discrete parents has its own parameters."""

    is_additive: bool = False  # whether the learner assumed that parents act additively
    additive: Collection[str] = ()  # the variables that get an additive CPD in any case
    nonlinear: Collection[Edge] = ()  # a spline of a continuous source, or an effect for each state of an ordinal one
    ordinal: Collection[str] = ()
    by_value: Collection[Edge] = ()  # besides the edges from `ordinal` variables
    loadings: Mapping[Edge, float] = field(default_factory=dict)  # of a run's hidden factors, which its DAG omits
    interactions: Collection[Interaction] = ()

    def list_products(self, child: str) -> list[tuple[str, str]]:
        """Return the pairs of parents whose product acts on `child`."""
        return [(source, modifier) for source, modifier, target in self.interactions if target == child]

    def is_by_value(self, edge: Edge) -> bool:
        """Return whether the discrete source of `edge` acts through its numeric value."""
        return edge in self.by_value or (edge[0] in self.ordinal and edge not in self.nonlinear)


@dataclass(frozen=True)
class DagSpec:
    """A DAG, with the variable kinds and states that its source declares."""

    parents: dict[str, tuple[str, ...]]
    kinds: Mapping[str, str] = field(default_factory=dict)
    states: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    run_config: Mapping[str, Any] = field(default_factory=dict)  # empty unless the source is a run
    model: ModelSpec = ModelSpec()
    network: Network | None = None  # the source, if it is a network
    run_preprocessing: bytes | None = None  # of a run whose CPDs are fitted to transformed values
    run_data: Any = None  # the in-memory table that a run was learned from
    transforms: Mapping[str, UnitTransform] = field(default_factory=dict)  # a network's, or a run's log scales


def read_dag(graph: GraphLike) -> dict[str, tuple[str, ...]]:
    """Return each variable's parents. `graph` is a run or its directory, a network or its file, a DiGraph, or edges.

    Edges are (source, target) pairs in a list, a DataFrame, or a text or Parquet file.
    """
    return read_dag_spec(graph).parents


def d_separated(graph: GraphLike, first: Names, second: Names, given: Names = ()) -> bool:
    """Return whether `graph` implies that `first` is independent of `second` conditional on `given`."""
    return separation.is_d_separated(read_dag(graph), first, second, given)


def markov_blanket(graph: GraphLike, variable: str) -> list[str]:
    """Return the variables of `graph` conditional on which `variable` is independent of all others."""
    return sorted(separation.find_markov_blanket(read_dag(graph), variable))


def equivalent(first: GraphLike, second: GraphLike) -> bool:
    """Return whether the DAGs `first` and `second` are Markov equivalent: they imply the same independences."""
    return separation.is_markov_equivalent(read_dag(first), read_dag(second))


def read_dag_spec(graph: GraphLike) -> DagSpec:
    if isinstance(graph, DagSpec):
        return graph
    if isinstance(graph, str | os.PathLike):
        graph = _read_graph(os.fspath(graph))
    if isinstance(graph, Network):
        kinds = dict.fromkeys(graph.discrete, "discrete") | dict.fromkeys(graph.continuous, "continuous")
        states = {name: node.states for name, node in graph.discrete.items()}
        return DagSpec(
            graph.parents, kinds, states, model=_describe_network(graph), network=graph, transforms=graph.transforms
        )
    if hasattr(graph, "tables"):
        return _read_run(graph)
    if hasattr(graph, "is_directed") and graph.is_directed():
        return DagSpec(_collect_parents(graph.nodes, graph.edges()))
    if hasattr(graph, "iloc") or isinstance(graph, _EdgeColumns):
        return DagSpec(_collect_parents((), _extract_edges(graph)), model=ModelSpec(nonlinear=find_edges(graph)))
    return DagSpec(_collect_parents((), graph))


def get_lag_origin(name: str) -> str:
    """Return the variable of which `name` is a lagged copy, or an empty string."""
    return name.rpartition(" (t-")[0]


class _EdgeColumns(dict[str, Any]):
    """The columns of an edge table in a text file."""


def _read_run(result: Any) -> DagSpec:
    tables, run = result.tables, result.run
    if "best_dag" not in tables:
        raise InputError(f"This {run['method']} run has no table 'best_dag'. Use another method.name.")
    nodes = tables["nodes"]
    kinds = dict(nodes.loc[nodes["kind"] != "unmeasured", ["name", "kind"]].to_numpy())
    parents = _collect_parents(kinds, _extract_edges(tables["best_dag"]))
    origins = {name: name if name in kinds else get_lag_origin(name) for name in parents}
    ordinal = set(nodes["name"][nodes["ordinal"].eq(True) & (nodes["levels"] > 2)] if "ordinal" in nodes else ())
    loadings = {}
    if "factor_loadings" in tables:
        prefix = "hidden factor "
        while any(name.startswith(prefix) for name in parents):
            prefix = "_" + prefix
        rows = tables["factor_loadings"][["factor", "name", "loading"]].itertuples(index=False)
        loadings = {(f"{prefix}{factor}", name): loading for factor, name, loading in rows if name in parents}
    interactions = []
    if "interactions" in tables:
        rows = zip(list_edge_pairs(tables["interactions"]), tables["interactions"]["modifier"], strict=True)
        interactions = [(source, modifier, target) for (source, target), modifier in rows]
    model = ModelSpec(
        is_additive="model" in run and run["config"]["model"]["score"] == "auto",
        nonlinear=find_spline_edges(result, tables["best_dag"]),
        ordinal={name for name, origin in origins.items() if origin in ordinal},
        loadings=loadings,
        interactions=interactions,
    )
    kinds = {name: kinds[origin] for name, origin in origins.items()}
    preprocessing, data = result.preprocessing_bytes if "model" in run else None, getattr(result, "data", None)
    shifts = _read_log_shifts(result)
    transforms = {
        name: UnitTransform(shifts[origin], is_nonnegative=True) for name, origin in origins.items() if origin in shifts
    }
    return DagSpec(parents, kinds, {}, run["config"], model, None, preprocessing, data, transforms)


def _read_log_shifts(result: Any) -> dict[str, float]:
    """Return c for each variable that `result` modeled as log(x + c), unless x was a preprocessed value."""
    nodes, config = result.tables["nodes"], result.run["config"]
    if "log_shift" not in nodes or is_transformed(config) or needs_preprocessing(config):
        return {}
    return dict(nodes[["name", "log_shift"]].dropna().to_numpy())


def find_spline_edges(result: Any, edges: Any) -> set[Edge]:
    """Return the rows of `edges`, a table of `result`, that need a spline besides the log scales and interactions."""
    has_unusable_logs = "log_scale" in result.tables["nodes"] and not _read_log_shifts(result)
    return find_edges(edges, "spline" if "spline" in edges and not has_unusable_logs else "nonlinear")


def is_transformed(run_config: Mapping[str, Any]) -> bool:
    """Return whether `run_config` has a `prepare.transform`."""
    return run_config["prepare"]["transform"] != "none"


def needs_preprocessing(run_config: Mapping[str, Any]) -> bool:
    """Return whether `run_config` has depth or covariates, which would confound the raw values, or only levels."""
    prepare = run_config["prepare"]
    return prepare["discretize"] != "off" or prepare["counts"] != "off" or bool(run_config["annotations"]["covariates"])


def _describe_network(network: Network) -> ModelSpec:
    terms = [(term, name) for name, node in network.additive.items() for term in node.terms]
    interactions = dict.fromkeys((term.parent, term.modifier.parent, name) for term, name in terms if term.modifier)
    terms += [(term.modifier, name) for term, name in terms if term.modifier]
    by_value = {(term.parent, name) for term, name in terms if term.values is not None}
    nonlinear = {(term.parent, name) for term, name in terms if len(term.weights) > 1}
    logistic = [node for node in network.additive.values() if isinstance(node, Logistic)]
    ordinal = {node.name for node in logistic if node.scores is not None}
    return ModelSpec(False, set(network.additive), nonlinear, ordinal, by_value, interactions=list(interactions))


def find_edges(edges: Any, column: str = "nonlinear") -> set[Edge]:
    """Return the rows of the edge table `edges` that are true in its optional `column`."""
    return set(compress(list_edge_pairs(edges), map(_is_true, edges.get(column, ()))))


def _is_true(flag: Any) -> bool:
    return str(flag).lower() in ("true", "1")


def _read_graph(path: str) -> GraphLike:
    if is_network_file(path):
        return read_network(path)
    if Path(path).is_dir():
        from bnscale.io.directory import Directory
        from bnscale.io.run_files import PREPROCESSING_FILE, read_finished_run

        tables, run = read_finished_run(directory := Directory.from_location(path))
        return SimpleNamespace(tables=tables, run=run, preprocessing_bytes=directory.read(PREPROCESSING_FILE))
    if path.lower().endswith(".parquet"):
        import pandas as pd

        try:
            return pd.read_parquet(path)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {path} as a Parquet table of edges: {error}") from error
    pairs, extra_columns = read_edge_table(path)
    labels = {"label": read_numbers(extra_columns["label"], path)} if "label" in extra_columns else {}
    sources, targets = ([pair[end] for pair in pairs] for end in (0, 1))
    return _EdgeColumns({"source": sources, "target": targets, **extra_columns, **labels})


def _extract_edges(edges: Any) -> list[tuple[str, str]]:
    """Return the (source, target) pairs of `edges`, a DataFrame or a mapping from column names to columns."""
    if not ("source" in edges and "target" in edges):
        raise InputError("An edge table needs the columns source and target. Check that graph is not the data table.")
    if not all(map(_is_true, edges.get("directed", ()))):
        raise InputError("The edge table has undirected edges (directed=false). Pass a DAG, such as a run's best_dag.")
    pairs = list_edge_pairs(edges)
    return list(compress(pairs, (label != 0 for label in edges["label"]))) if "label" in edges else pairs


def list_edge_pairs(edges: Any) -> list[Edge]:
    """Return the (source, target) names in the edge table `edges`."""
    sources = edges["source"]
    if "lag" in edges:  # a lagged value is a separate variable, named like its column in the preprocessed table
        lags = zip(sources, map(str, edges["lag"]), strict=True)
        sources = [name if lag == "0" else f"{name} (t-{lag})" for name, lag in lags]
    return list(zip(map(str, sources), map(str, edges["target"]), strict=True))


def _collect_parents(names: Iterable[Any], edges: Iterable[Any]) -> dict[str, tuple[str, ...]]:
    parents: dict[str, dict[str, None]] = {str(name): {} for name in names}
    try:
        for edge in edges:
            source, target = () if isinstance(edge, str) else map(str, edge)  # type: ignore[misc]
            parents.setdefault(source, {})
            parents.setdefault(target, {})[source] = None
    except (TypeError, ValueError) as error:
        raise InputError("graph must be a run, a network, a networkx DiGraph or (source, target) pairs.") from error
    if not parents:
        raise InputError("The DAG has no variables. Pass at least one edge.")
    sort_topologically(parents)
    return {name: tuple(parent_names) for name, parent_names in parents.items()}

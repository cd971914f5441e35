"""Builds edge constraints from the `knowledge` settings, and rejects those that contradict each other or the data."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress

import numpy as np
from scipy.special import logit

from bnscale._utils.arrays import BoolArray, IntArray
from bnscale._utils.progress import log
from bnscale.config.knowledge import KnowledgeSettings
from bnscale.exceptions import InputError, format_name_list, format_suggestion
from bnscale.graph.constraints import (
    FORBIDDEN,
    NO_TIER,
    REQUIRED,
    EdgeConstraints,
    get_required_edges,
    make_constraints,
    make_unconstrained_nodes,
    mark_allowed_edges,
)
from bnscale.io.lists import read_edge_table, read_names, read_numbers

Edge = tuple[int, int]
MAX_SUSPECTED_TYPOS = 10  # more unknown names are a catalog's unmeasured genes


def get_variable_indices(names: Iterable[str], index_of: Mapping[str, int], setting: str) -> IntArray:
    """Look up `names` in `index_of`, with an error that cites `setting` for unknown names."""
    names = list(names)
    if unknown := [name for name in names if name not in index_of]:
        hint = format_suggestion(unknown[0], index_of)
        raise InputError(f"{setting} names {format_name_list(dict.fromkeys(unknown))}, not among the variables.{hint}")
    return np.array([index_of[name] for name in names], np.int64)


def build_constraints(
    settings: KnowledgeSettings, names: Sequence[str], max_parents: int, annotations: Sequence[str] = ()
) -> EdgeConstraints:
    """Resolve `settings` for the variables `names`. The `annotations` may be parents without being regulators."""
    index_of = {name: index for index, name in enumerate(names)}

    def find_indices(value: Sequence[str] | str, setting: str) -> IntArray:
        return get_variable_indices(read_names(value, index_of), index_of, f"knowledge.{setting}")

    nodes = make_unconstrained_nodes(len(names))
    if settings.regulators is not None:
        nodes["may_be_parent"] = False
        nodes["may_be_parent"][_read_regulators(settings.regulators, index_of)] = True
        nodes["may_be_parent"][find_indices(annotations, "regulators")] = True
    nodes["may_be_parent"][find_indices(settings.leaves, "leaves")] = False
    nodes["may_be_child"][find_indices(settings.roots, "roots")] = False
    for tier_index, tier in enumerate(settings.tiers):
        members = find_indices(tier, "tiers")
        if repeated := [names[member] for member in members if nodes["tier"][member] != NO_TIER]:
            raise InputError(f"knowledge.tiers lists {format_name_list(repeated)} in more than one tier; use one each.")
        nodes["tier"][members] = tier_index

    log_odds = _read_edge_priors(settings.edge_priors, index_of)
    forbidden = dict.fromkeys(_read_edges(settings.forbidden, index_of, "forbidden"), FORBIDDEN)
    required = dict.fromkeys(_read_edges(settings.required, index_of, "required"), REQUIRED)
    for edge, edge_log_odds in [*forbidden.items(), *required.items()]:
        if log_odds.get(edge) == -edge_log_odds:
            raise InputError(f"knowledge: {_format_path(edge, names)} is both required and forbidden.")
        log_odds[edge] = edge_log_odds
    edges = np.array(list(log_odds), np.int32).reshape(-1, 2)
    constraints = make_constraints(nodes, edges, np.array(list(log_odds.values())))
    _check_required_edges(constraints, names, max_parents)
    return constraints


def add_variable_types(
    constraints: EdgeConstraints, names: Sequence[str], type_ranks: BoolArray, constant: BoolArray
) -> EdgeConstraints:
    """Extend `constraints` on `names`: `constant` variables get no edges, and `type_ranks` order parents."""
    for source, target in get_required_edges(constraints):
        if constant[source] or constant[target]:
            cause = f"{names[source if constant[source] else target]!r} is constant"
        elif type_ranks[source] > type_ranks[target]:
            cause = "a discrete variable cannot have a continuous parent (see data.types)"
        else:
            continue
        raise InputError(f"knowledge.required: {_format_path((source, target), names)} cannot be scored: {cause}.")
    nodes = constraints.nodes.copy()
    nodes["type_rank"] = type_ranks
    nodes["may_be_parent"] &= ~constant
    nodes["may_be_child"] &= ~constant
    return EdgeConstraints(nodes, constraints.pairs)


def _read_regulators(value: Sequence[str] | str, index_of: Mapping[str, int]) -> IntArray:
    regulators = read_names(value, index_of)
    if not regulators:
        raise InputError("knowledge.regulators is empty, so no edge is possible. List some, or remove the setting.")
    if isinstance(value, str) or not all(name in index_of for name in regulators):
        from bnscale.io.variables import filter_measured_regulators  # imports Dask

        # A list is usually a catalog for the whole organism, so unmeasured names are not an error.
        listed, origin = regulators, value if isinstance(value, str) else "knowledge.regulators"
        regulators = filter_measured_regulators(listed, index_of, origin)
        if not isinstance(value, str):
            _warn_of_skipped(listed, index_of, f"{len(listed) - len(regulators):,} of {len(listed):,} {origin}")
    return get_variable_indices(regulators, index_of, "knowledge.regulators")


def _warn_of_skipped(names: Iterable[str], index_of: Mapping[str, int], subject: str) -> None:
    unknown = [name for name in dict.fromkeys(names) if name not in index_of]
    hint = format_suggestion(unknown[0], index_of) if len(unknown) <= MAX_SUSPECTED_TYPOS else ""
    log.warning("Skipped %s; not among the variables: %s.%s", subject, format_name_list(unknown), hint)


def _read_edges(value: Sequence[tuple[str, str]] | str, index_of: Mapping[str, int], setting: str) -> list[Edge]:
    pairs = read_edge_table(value)[0] if isinstance(value, str) else value
    endpoints = get_variable_indices((name for pair in pairs for name in pair), index_of, f"knowledge.{setting}")
    return [(source, target) for source, target in endpoints.reshape(-1, 2).tolist()]


def _read_edge_priors(value: Sequence[tuple[str, str, float]] | str, index_of: Mapping[str, int]) -> dict[Edge, float]:
    if isinstance(value, str):
        pairs, columns = read_edge_table(value)
        cells = columns.get("probability", next(iter(columns.values())) if len(columns) == 1 else None)
        if cells is None:
            raise InputError(f"knowledge.edge_priors: {value} needs the columns source, target and probability.")
        probabilities = read_numbers(cells, value)
    else:
        pairs, probabilities = [row[:2] for row in value], [row[2] for row in value]
    # Unmeasured names are skipped, except in a required edge, or if they occur in every edge.
    is_kept = [
        (source in index_of and target in index_of) or not 0 <= probability < 1
        for (source, target), probability in zip(pairs, probabilities, strict=True)
    ]
    if any(is_kept) and not all(is_kept):
        subject = f"{is_kept.count(False):,} of {len(pairs):,} knowledge.edge_priors"
        _warn_of_skipped((name for pair in pairs for name in pair), index_of, subject)
        pairs, probabilities = list(compress(pairs, is_kept)), list(compress(probabilities, is_kept))
    log_odds: dict[Edge, float] = {}
    for pair, edge, probability in zip(pairs, _read_edges(pairs, index_of, "edge_priors"), probabilities, strict=True):
        if not 0 <= probability <= 1:
            raise InputError(f"knowledge.edge_priors gives {' → '.join(pair)} {probability}; it must be from 0 to 1.")
        if log_odds.setdefault(edge, logit(probability)) != logit(probability):
            raise InputError(f"knowledge.edge_priors gives {' → '.join(pair)} two different probabilities. Keep one.")
    return log_odds


def _check_required_edges(constraints: EdgeConstraints, names: Sequence[str], max_parents: int) -> None:
    required = get_required_edges(constraints)
    if not len(required):
        return
    import networkx as nx

    graph = nx.DiGraph(required.tolist())
    if not nx.is_directed_acyclic_graph(graph):
        path = [edge[0] for edge in nx.find_cycle(graph)]
        cycle = _format_path([*path, path[0]], names)
        raise InputError(f"knowledge.required edges form a cycle: {cycle}. Remove one of them.")
    for source, target in required[~mark_allowed_edges(constraints, required)]:
        if not constraints.nodes["may_be_parent"][source]:
            cause = f"{names[source]!r} is a leaf or not among the regulators"
        elif not constraints.nodes["may_be_child"][target]:
            cause = f"{names[target]!r} is a root"
        else:
            cause = "it runs from a later tier to an earlier one"
        raise InputError(f"knowledge.required: {_format_path((source, target), names)} is not allowed: {cause}.")
    if len(over_limit := np.flatnonzero(constraints.nodes["required_parents"] > max_parents)):
        children = format_name_list(names[node] for node in over_limit.tolist())
        raise InputError(f"{children} would have more required parents than model.max_parents ({max_parents}).")


def _format_path(path: Sequence[int], names: Sequence[str]) -> str:
    return " → ".join(names[node] for node in path)

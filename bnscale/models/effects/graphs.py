"""The DAGs over which an effect is averaged, and the adjustment set that each implies."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from bnscale._utils.random import create_rng
from bnscale.models.structure import DagSpec, Edge, find_edges, list_edge_pairs

MIN_PLAUSIBLE_PROBABILITY = 0.05
CLASS_SAMPLE_COUNT = 400
MAX_REVERSALS_PER_SAMPLE = 2000

SlopesByChild = Mapping[str, Mapping[str, float]]  # each variable's parents, with the slopes that the run drew or NaN


class Adjustment(NamedTuple):
    covariates: tuple[str, ...]
    causal_nodes: frozenset[str]  # on a directed path from the source to the target, without the source
    products: tuple[tuple[str, str], ...] = ()  # of two regressors each


def find_ancestors(parents: Mapping[str, Collection[str]], name: str) -> set[str]:
    """Return `name` and its ancestors in `parents`, which may omit variables without parents."""
    found, stack = {name}, [name]
    while stack:
        added = set(parents.get(stack.pop(), ())) - found
        found |= added
        stack += added
    return found


def find_descendants(parents: Mapping[str, Collection[str]], name: str) -> set[str]:
    """Return `name` and its descendants in `parents`."""
    children = defaultdict(list)
    for child, names in parents.items():
        for parent in names:
            children[parent].append(child)
    return find_ancestors(children, name)


def find_adjustment(parents: Mapping[str, Collection[str]], source: str, target: str) -> Adjustment | None:
    """Return a valid adjustment in the DAG `parents`, or None if no directed path leads from `source` to `target`.

    The set is the union of the optimal set (Henckel et al. 2022) and the parents of `source`. Either alone is valid,
    so a confounder is still included if the DAG lacks one of its two edges.
    """
    ancestors = find_ancestors(parents, target)
    if source not in ancestors:
        return None
    on_paths = find_descendants({name: parents.get(name, ()) for name in ancestors}, source)
    covariates = {parent for name in on_paths for parent in parents.get(name, ())} - on_paths
    return Adjustment(tuple(sorted(covariates)), frozenset(on_paths - {source}))


def list_product_terms(best: DagSpec, source: str, adjustment: Adjustment) -> list[tuple[str, str]]:
    """Return the pairs of regressors whose products carry the interactions of the DAG `best` under `adjustment`.

    A mediator is not a regressor, so `source` and the covariates among its ancestors substitute for it. Any member of
    an interaction may be its child in another DAG.
    """
    regressors, products = {source, *adjustment.covariates}, list[tuple[str, str]]()

    def list_substitutes(name: str) -> list[str]:
        if name in adjustment.causal_nodes:
            return [source, *sorted(find_ancestors(best.parents, name) & regressors)]
        return [name] if name in regressors else []

    for first, second, child in best.model.interactions:
        for *parents, node in ((first, second, child), (first, child, second), (second, child, first)):
            if node in adjustment.causal_nodes:
                products += [(min(pair), max(pair)) for pair in product(*map(list_substitutes, parents))]
    return sorted(set(products), key=lambda pair: (source not in pair, pair))


def compute_path_sum(slopes: SlopesByChild, source: str, target: str) -> float:
    """Return the sum, over the paths from `source` to `target`, of the products of `slopes` (in topological order)."""
    effects = {source: 1.0}
    for child, by_parent in slopes.items():
        if terms := [effects[parent] * slope for parent, slope in by_parent.items() if parent in effects]:
            effects[child] = sum(terms)
    return effects.get(target, 0.0)


def iter_run_dags(result: Any, best: DagSpec) -> Iterator[SlopesByChild]:
    """Yield the DAG samples of `result`, or else random DAGs of the equivalence class of its `best` DAG."""
    if "dag_samples" not in result.tables:
        cpdag = result.tables["cpdag"]
        undirected = list_edge_pairs(cpdag[~cpdag["directed"]])
        curved = set(map(frozenset, best.model.nonlinear))
        curved |= {frozenset((parent, child)) for *parents, child in best.model.interactions for parent in parents}
        yield from _iter_equivalent_dags(best.parents, [pair for pair in undirected if frozenset(pair) not in curved])
        return
    table = result.tables["dag_samples"]
    by_sample = table.groupby("sample").indices
    pairs = list_edge_pairs(table)
    slopes = table["coefficient"].tolist() if "coefficient" in table else [float("nan")] * len(table)
    for index in range(result.run["samples"]):
        dag = defaultdict[str, dict[str, float]](dict)
        for row in by_sample.get(index, ()):
            parent, child = pairs[row]
            dag[child][parent] = slopes[row]
        yield dict(dag)


def _iter_equivalent_dags(
    parents: Mapping[str, Iterable[str]], reversible: list[tuple[str, str]]
) -> Iterator[SlopesByChild]:
    """Reverse random covered edges, which connects the whole class (Chickering 1995)."""
    dag = {name: dict.fromkeys(names, float("nan")) for name, names in parents.items()}
    rng, step_count = create_rng(1, "equivalent DAGs"), min(20 * len(reversible), MAX_REVERSALS_PER_SAMPLE)
    for _ in range(CLASS_SAMPLE_COUNT if reversible else 1):
        # Proposing each direction separately makes the chain aperiodic.
        for proposal in rng.integers(2 * len(reversible) or 1, size=step_count).tolist():
            parent, child = reversible[proposal // 2][:: 1 if proposal % 2 else -1]
            if dag[child].keys() == {parent, *dag[parent]}:
                dag[parent][child] = dag[child].pop(parent)
        yield dag


def list_nonlinear_edges(result: Any) -> list[Edge]:
    """Return the plausible edges of `result` that have a spline, a log scale or an interaction."""
    return [edge for table in list_plausible_tables(result) for edge in find_edges(table)]


def list_plausible_tables(result: Any) -> list[Any]:
    """Return the best DAG of `result` and, if any edge is non-linear, its edges above MIN_PLAUSIBLE_PROBABILITY."""
    tables, edges = [result.tables["best_dag"]], result.tables.get("edges", ())
    return [*tables, edges[edges["probability"] > MIN_PLAUSIBLE_PROBABILITY]] if "nonlinear" in edges else tables

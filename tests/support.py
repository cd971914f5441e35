"""Small datasets, and slow reference implementations that tests compare with."""

import itertools
import math
from collections import defaultdict
from functools import cache

import networkx as nx
import numpy as np
import pandas as pd
from distributed import Client
from scipy.special import gammaln, multigammaln

from bnscale._utils.progress import StageTimer
from bnscale.config.loader import make_config
from bnscale.parallel.executor import Executor
from bnscale.workflow.context import open_job, prepare_job


def build_run_context(data, /, **settings):
    """Return the learner context for a DataFrame or a path, on the current client."""
    executor, is_table = Executor(Client.current()), isinstance(data, pd.DataFrame)
    config = make_config(settings | ({} if is_table else {"data.path": data}))
    return prepare_job(config, *open_job(config, executor, data if is_table else None), executor, StageTimer()).context


def force_sharded_rows(monkeypatch, sampled_rows=1000):
    """Treat small discrete tables as too large to join."""
    monkeypatch.setattr("bnscale.stats.provider.shard_groups.MAX_JOINED_ROWS", sampled_rows)
    monkeypatch.setattr("bnscale.stats.provider.shard_groups.MAX_JOINED_CELLS", 10 * sampled_rows)
    monkeypatch.setattr("bnscale.io.dataset.CELLS_PER_SHARD", 10 * sampled_rows)
    monkeypatch.setattr("bnscale.learners.sharded.MAX_FULL_TABLE_VARIABLES", 0)


def build_test_problem(data, /, **settings):
    return build_run_context(data, **settings).problem.result()


def score_named_family(problem, names, child, parents):
    get_index = list(names).index
    edges = np.array([[get_index(parent), get_index(child)] for parent in parents], np.int32).reshape(-1, 2)
    return problem.score_dag(edges).scores[get_index(child)]


def make_gaussian_frame(variables, rows, seed=0, strength=0.6):
    """Each variable depends on up to two earlier ones."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((rows, variables))
    for child in range(1, variables):
        for parent in rng.choice(child, min(child, rng.integers(1, 3)), replace=False):
            values[:, child] += strength * rng.choice([-1, 1]) * values[:, parent]
    return pd.DataFrame(values, columns=[f"x{number}" for number in range(variables)])


def make_discrete_frame(variables, rows, seed=0, strength=0.9):
    frame = make_gaussian_frame(variables, rows, seed, strength)
    return frame.apply(lambda column: pd.cut(column, [-np.inf, -0.5, 0.5, np.inf], labels=list("abc")).astype(str))


def compute_reference_bdeu(frame, child, parents, ess=1.0):
    levels = frame[child].nunique()
    configurations = math.prod(frame[parent].nunique() for parent in parents)
    return compute_dirichlet_evidence(frame, child, parents, levels, ess / (levels * configurations))


def compute_dirichlet_evidence(frame, child, parents, levels, prior):
    cells = frame.groupby([*parents, child]).size()
    totals = frame.groupby(list(parents)).size() if parents else np.array([len(frame)])
    return (gammaln(cells + prior) - gammaln(prior)).sum() - (
        gammaln(totals + levels * prior) - gammaln(levels * prior)
    ).sum()


def compute_reference_bge(frame, child, parents):
    """The default BGe, as a ratio of normal-Wishart marginal likelihoods. The prior mean is the frame's own."""

    def compute_evidence(columns):
        rows, size = len(frame), len(columns)
        if not size:
            return 0.0
        centered = (frame[columns] - frame[columns].mean()).to_numpy()
        dof, prior = size + 2, 0.5 * np.eye(size)
        return (
            size / 2 * (math.log(1 / (rows + 1)) - rows * math.log(math.pi))
            + multigammaln((dof + rows) / 2, size)
            - multigammaln(dof / 2, size)
            + dof / 2 * np.linalg.slogdet(prior)[1]
            - (dof + rows) / 2 * np.linalg.slogdet(prior + centered.T @ centered)[1]
        )

    return compute_evidence([*parents, child]) - compute_evidence(list(parents))


def standardize_values(frame):
    return (frame - frame.mean()) / frame.std()


@cache
def enumerate_dags(variables):
    """Every DAG, as a frozen set of edges, with its number of topological orders."""
    orders = defaultdict(int)
    for order in itertools.permutations(range(variables)):
        pairs = list(itertools.combinations(order, 2))
        for is_selected in itertools.product([False, True], repeat=len(pairs)):
            orders[frozenset(itertools.compress(pairs, is_selected))] += 1
    return dict(orders)


def enumerate_posterior(names, score, prior="fair", space="dag", is_allowed=lambda dag: True, edge_bonus=None):
    """Each DAG's posterior, where `score(child, parents)` takes names."""

    @cache
    def compute_log_weight(child, parents):
        size_prior = -math.log(math.comb(len(names) - 1, len(parents))) if prior == "fair" else 0.0
        bonus = sum((edge_bonus or {}).get((parent, child), 0.0) for parent in parents)
        return score(names[child], [names[parent] for parent in parents]) + size_prior + bonus

    dags = {dag: orders for dag, orders in enumerate_dags(len(names)).items() if is_allowed(dag)}
    logs = np.array(
        [
            sum(compute_log_weight(child, frozenset(s for s, t in dag if t == child)) for child in range(len(names)))
            + (math.log(orders) if space == "order" else 0.0)
            for dag, orders in dags.items()
        ]
    )
    probabilities = np.exp(logs - logs.max())
    return dict(zip(dags, probabilities / probabilities.sum(), strict=True))


def compute_edge_probabilities(posterior, variables, select_edges=lambda dag: dag):
    matrix = np.zeros((variables, variables))
    for dag, probability in posterior.items():
        for edge in select_edges(dag):
            matrix[edge] += probability
    return matrix


def get_equivalence_key(dag):
    """Skeleton and v-structures, which two DAGs share exactly when they are equivalent (Verma and Pearl)."""
    skeleton = frozenset(map(frozenset, dag))
    return skeleton, frozenset(
        (a, b, child)
        for (a, child), (b, other) in itertools.permutations(dag, 2)
        if child == other and frozenset((a, b)) not in skeleton
    )


def find_compelled_by_enumeration(dags, key=get_equivalence_key):
    """For each DAG, the edges that it shares with all the others in its class."""
    classes = defaultdict(list)
    for dag in dags:
        classes[key(dag)].append(dag)
    return {dag: frozenset.intersection(*members) for members in classes.values() for dag in members}


def to_edge_matrix(edges, names, column="probability"):
    table = edges.pivot(index="source", columns="target", values=column)
    return table.reindex(index=list(names), columns=list(names)).fillna(0.0).to_numpy()


def get_edge_pairs(table):
    return set(zip(table["source"], table["target"], strict=True))


def is_acyclic(table):
    return nx.is_directed_acyclic_graph(nx.DiGraph(get_edge_pairs(table)))

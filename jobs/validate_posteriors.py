"""Validate the calibration of edge probabilities, and the error bound that `converged` implies. Takes a few minutes.

On networks and data drawn from the prior, edges given probability q must be true q of the time. On problems small
enough to solve exactly, a converged run must be within its tolerance of the exact answer.
"""

import click
import networkx as nx
import numpy as np
import pandas as pd

import bnscale
from bnscale.models import random_network, simulate
from bnscale.parallel.connect import start_embedded_client

VARIABLE_COUNT, MAX_PARENTS = 10, 2
LEVEL_COUNT, ESS = 3, 10.0
RIDGE = 0.5  # BGe's t at the default α_μ = 1 and α_w = p + 2
TOLERANCE = 0.05


def draw_prior_dag(rng: np.random.Generator) -> nx.DiGraph:
    """Draw from the fair prior: uniform parent counts, uniform sets of each size, and rejection of cyclic graphs."""
    while True:
        dag = nx.empty_graph(VARIABLE_COUNT, nx.DiGraph)
        for child in range(VARIABLE_COUNT):
            others = np.delete(np.arange(VARIABLE_COUNT), child)
            parents = rng.choice(others, rng.integers(MAX_PARENTS + 1), replace=False)
            dag.add_edges_from((parent, child) for parent in parents.tolist())
        if nx.is_directed_acyclic_graph(dag):
            return dag


def draw_bdeu_rows(dag: nx.DiGraph, row_count: int, rng: np.random.Generator) -> np.ndarray:
    values = np.zeros((row_count, VARIABLE_COUNT), int)
    for child in nx.topological_sort(dag):
        parents = list(dag.pred[child])
        configuration_count = LEVEL_COUNT ** len(parents)
        table = rng.dirichlet(np.full(LEVEL_COUNT, ESS / (LEVEL_COUNT * configuration_count)), configuration_count)
        row_probabilities = table[values[:, parents] @ LEVEL_COUNT ** np.arange(len(parents))]
        values[:, child] = rng.multinomial(1, row_probabilities).argmax(axis=1)
    return values


def draw_bge_rows(dag: nx.DiGraph, row_count: int, rng: np.random.Generator) -> np.ndarray:
    values = np.zeros((row_count, VARIABLE_COUNT))
    for child in nx.topological_sort(dag):
        parents = list(dag.pred[child])
        noise = np.sqrt(RIDGE / rng.chisquare(3 + len(parents)))
        slopes = rng.normal(0, noise / np.sqrt(RIDGE), len(parents))
        values[:, child] = rng.normal(rng.normal(0, noise) + values[:, parents] @ slopes, noise, row_count)
    return values


PRIORS = {
    "bdeu": (draw_bdeu_rows, 60, {"model": {"score": "bdeu", "ess": ESS}}),
    "bge": (draw_bge_rows, 20, {"model": {"score": "bge", "prior_mean": "zero"}, "prepare.standardize": False}),
}


def get_probability_matrix(result: bnscale.Result) -> np.ndarray:
    names = list(result.nodes["name"])
    table = result.edges.pivot(index="source", columns="target", values="probability")
    return table.reindex(index=names, columns=names).fillna(0.0).to_numpy()


def compute_calibration(score: str, network_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return, for each probability bin of width 0.1, the mean probability, the true fraction and the edge count."""
    draw_rows, row_count, settings = PRIORS[score]
    is_pair, tables = ~np.eye(VARIABLE_COUNT, dtype=bool), []
    while len(tables) < network_count:
        dag = draw_prior_dag(rng)
        frame = pd.DataFrame(draw_rows(dag, row_count, rng))
        # bnscale uses only observed levels. Selecting data sets by their values does not affect calibration.
        if frame.nunique().min() >= LEVEL_COUNT:
            overrides = {"model.max_parents": MAX_PARENTS, "method.name": "mcmc"}
            predicted = get_probability_matrix(bnscale.learn(frame, seed=len(tables), **settings, **overrides))
            tables.append(pd.DataFrame({"predicted": predicted[is_pair], "true": nx.to_numpy_array(dag)[is_pair]}))
    edges = pd.concat(tables)
    bins = edges.groupby(np.minimum(edges["predicted"] * 10, 9).astype(int).rename("bin"))
    return bins.mean().assign(edges=bins.size())


def make_mixed_and_nonlinear(frame: pd.DataFrame) -> pd.DataFrame:
    """Cut every fourth column of `frame` into three levels, and fold the next, so that the additive model applies."""
    levels = {name: pd.qcut(frame[name], 3, labels=list("abc")) for name in frame.columns[::4]}
    return frame.assign(**levels, **{name: (frame[name] - frame[name].mean()).abs() for name in frame.columns[1::4]})


def measure_convergence_errors(problem_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return each random problem's largest edge probability error, and whether its run reported convergence."""
    outcomes = []
    for index in range(problem_count):
        levels = (None, 2, 3)[index % 3]
        shape = {
            "variables": int(rng.integers(8, 15 if levels else 18)),
            "degree": rng.uniform(2, 5),
            "rows": int(10 ** rng.uniform(1.5, 4)),
            "space": "order" if index % 4 == 3 else "dag",
            "prior": str(rng.choice(["fair", "uniform"])),
        }
        table = simulate(random_network(shape["variables"], shape["degree"], levels, index), shape["rows"], index)
        if levels is None and index % 2:
            table = make_mixed_and_nonlinear(table.to_pandas())
        exact, sampled = (
            bnscale.learn(
                table,
                seed=index,
                model={"prior": shape["prior"], "max_parents": 5},
                method={"name": name, "space": shape["space"], "tolerance": TOLERANCE},
            )
            for name in ("exact", "mcmc")
        )
        error = np.abs(get_probability_matrix(exact) - get_probability_matrix(sampled)).max()
        outcomes.append(shape | {"levels": levels, "converged": sampled.converged, "error": error})
    return pd.DataFrame(outcomes)


@click.command(help=__doc__)
@click.option("--networks", "network_count", default=100, show_default=True, help="Networks to draw from each prior.")
@click.option(
    "--problems", "problem_count", default=80, show_default=True, help="Problems to solve by both `exact` and `mcmc`."
)
@click.option("--seed", default=1, show_default=True)
def main(network_count: int, problem_count: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    with start_embedded_client(1) as client, client.as_current():
        for score in PRIORS if network_count else ():
            table = compute_calibration(score, network_count, rng)
            error = np.average((table["predicted"] - table["true"]).abs(), weights=table["edges"])
            print(f"{score}: calibration error {error:.4f}\n{table.round(3)}\n", flush=True)
        outcomes = measure_convergence_errors(problem_count, rng)
    converged = outcomes[outcomes["converged"]]
    print(
        f"{len(converged)} of {problem_count} runs converged, {(converged['error'] <= TOLERANCE).sum()} of them",
        end=" ",
    )
    print(f"within {TOLERANCE} of the exact answer. The largest errors:\n{outcomes.nlargest(5, 'error').round(3)}")


if __name__ == "__main__":
    main()

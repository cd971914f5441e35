"""Tables with a known graph that a linear-Gaussian or multinomial model does not describe."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

CURVES = (
    lambda x: np.cos(1.5 * x),
    lambda x: np.log1p(x * x),
    lambda x: np.maximum(x, 0),
    lambda x: np.clip(x, -0.6, 0.6),
)
NOISE_DISTRIBUTIONS = {
    "gaussian": lambda rng, size: rng.normal(size=size),
    "uniform": lambda rng, size: rng.random(size),
    "exponential": lambda rng, size: rng.exponential(size=size),
    "lognormal": lambda rng, size: rng.lognormal(0, 1.5, size),
    "cauchy": lambda rng, size: rng.standard_cauchy(size),
    "student": lambda rng, size: rng.standard_t(2.5, size),
    "mostly zero": lambda rng, size: rng.exponential(size=size) * (rng.random(size) < 0.03),
    "poisson": lambda rng, size: rng.poisson(2, size),
    "overdispersed": lambda rng, size: rng.negative_binomial(0.3, 0.02, size),
    "rare binary": lambda rng, size: rng.random(size) < 0.03,
    "2 levels": lambda rng, size: rng.integers(2, size=size),
    "5 levels": lambda rng, size: rng.integers(5, size=size),
    "12 levels": lambda rng, size: rng.integers(12, size=size),
    "30 words": lambda rng, size: np.char.add("w", rng.integers(30, size=size).astype(str)),
    "zipf words": lambda rng, size: np.char.add("w", np.minimum(rng.zipf(1.6, size), 40).astype(str)),
}


@dataclass(frozen=True)
class Scenario:
    variable_count: int = 30
    row_count: int = 2000
    nonlinear_fraction: float = 0.0
    discrete_fraction: float = 0.0
    factor_count: int = 0
    outlier_fraction: float = 0.0
    missing_fraction: float = 0.0


def simulate_noise(distribution: str, row_count: int, variable_count: int, seed: int) -> pd.DataFrame:
    """Return independent columns of one of NOISE_DISTRIBUTIONS, or of randomly chosen ones for "mixed"."""
    rng = np.random.default_rng(seed)
    names = (
        rng.choice(list(NOISE_DISTRIBUTIONS), variable_count)
        if distribution == "mixed"
        else [distribution] * variable_count
    )
    return pd.DataFrame({f"x{index}": NOISE_DISTRIBUTIONS[name](rng, row_count) for index, name in enumerate(names)})


def simulate_scenario(scenario: Scenario, seed: int) -> tuple[pd.DataFrame, set[tuple[str, str]]]:
    """Return a table with about 1.4 edges for each variable, and its edges. Discrete variables are probit."""
    rng, size, row_count = np.random.default_rng(seed), scenario.variable_count, scenario.row_count
    names, factors = (
        [f"x{index}" for index in rng.permutation(size)],
        rng.normal(size=(row_count, scenario.factor_count)),
    )
    columns, edges = {}, set()

    def draw_term(values: np.ndarray) -> np.ndarray:
        if values.dtype.kind == "i":
            values = rng.permutation(values.max() + 1)[values]
        elif rng.random() < scenario.nonlinear_fraction:
            values = CURVES[rng.integers(len(CURVES))](values)
        return rng.choice([-1, 1]) * rng.uniform(0.5, 1.0) * (values - values.mean()) / values.std()

    for index, name in enumerate(names):
        parents = rng.choice(names[:index], min(index, rng.poisson(1.5), 4), replace=False).tolist()
        level_count = rng.integers(2, 5) if rng.random() < scenario.discrete_fraction else 0
        latent = rng.normal(size=(max(level_count, 1), row_count))
        for row in latent[bool(level_count) :]:
            row += sum(draw_term(columns[parent]) for parent in parents) + factors @ rng.uniform(
                -1, 1, scenario.factor_count
            )
        columns[name] = latent.argmax(axis=0) if level_count else latent[0] / latent[0].std()
        edges |= {(parent, name) for parent in parents}
    table = pd.DataFrame(columns)[sorted(names)]
    continuous, outliers = table.select_dtypes(float).columns, rng.random(row_count) < scenario.outlier_fraction
    table.loc[outliers, continuous] = 30 * rng.normal(size=(outliers.sum(), len(continuous)))
    table = table.apply(lambda column: column if column.name in continuous else column.map("level {}".format))
    return table.mask(rng.random(table.shape) < scenario.missing_fraction), edges


def score_skeleton(edges: pd.DataFrame, true_edges: set[tuple[str, str]]) -> dict[str, float]:
    """Return the skeleton F1 of the table `edges`, and the counts of pairs and directions above probability 0.9."""

    def list_pairs(column: str, threshold: float) -> list[tuple[str, str]]:
        return list(edges.loc[edges[column] > threshold, ["source", "target"]].itertuples(index=False, name=None))

    skeleton = set(map(frozenset, true_edges))
    detected, confident = (set(map(frozenset, list_pairs("adjacency", threshold))) for threshold in (0.5, 0.9))
    return {
        "f1": 2 * len(detected & skeleton) / max(len(detected) + len(skeleton), 1),
        "confident": len(confident),
        "false": len(confident - skeleton),
        "reversed": sum(pair[::-1] in true_edges for pair in list_pairs("probability", 0.9)),
    }

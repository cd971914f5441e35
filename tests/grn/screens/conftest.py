from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import bnscale


@dataclass(frozen=True)
class Screen:
    counts: pd.DataFrame
    targets: np.ndarray
    weights: pd.DataFrame
    changes: pd.DataFrame  # the true log2 fold changes under each knockdown

    @property
    def edges(self):
        return set(self.weights.stack().loc[lambda weights: weights != 0].index)

    def learn(self, rows=slice(None), columns=None, annotations=(), **settings):
        table = self.counts.assign(**({"target": self.targets} | (columns or {})))[rows]
        annotations = {"interventions": "target", **dict(annotations)}
        return bnscale.learn(table, preset="expression", annotations=annotations, **settings)


def simulate_screen(seed=0, gene_count=40, cell_count=120, weight=0.6, failed=(), state_scale=0.2):
    """Chains g0 → g1 → g2 → g3, g4 → g5 → …, with the feedback g3 → g0, a hidden cell state and unequal depths."""
    rng, names = np.random.default_rng(seed), [f"g{index}" for index in range(gene_count)]
    weights = np.diag(weight * rng.choice([-1, 1], gene_count - 1) * (np.arange(1, gene_count) % 4 > 0), 1)
    weights[3, 0] = weight
    propagation = np.linalg.inv(np.eye(gene_count) - weights)
    doses = np.where(np.isin(names, failed), 0.0, -2.0)
    codes = rng.permutation(np.r_[np.arange(gene_count).repeat(cell_count), np.full(10 * cell_count, gene_count)])
    inputs = np.vstack([np.diag(doses), np.zeros(gene_count)])[codes] + rng.normal(0, 0.5, (len(codes), gene_count))
    states = np.outer(rng.normal(size=len(codes)), rng.normal(0, state_scale, gene_count))
    means = (
        rng.lognormal(0, 0.5, (len(codes), 1)) * rng.uniform(2, 8, gene_count) * 2 ** (inputs @ propagation + states)
    )
    counts, targets = pd.DataFrame(rng.poisson(means), columns=names), np.array([*names, "control"], object)[codes]
    changes = pd.DataFrame(doses[:, None] * propagation, names, names)
    return Screen(counts, targets, pd.DataFrame(weights, names, names), changes)


@pytest.fixture(scope="session")
def make_screen():
    return simulate_screen


@pytest.fixture(scope="session")
def screen():
    return simulate_screen(failed=["g8"])


@pytest.fixture(scope="session")
def result(screen, _session_client, tmp_path_factory):
    with _session_client.as_current():
        return bnscale.load(screen.learn(out=tmp_path_factory.mktemp("screen")).folder)

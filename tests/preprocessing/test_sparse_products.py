"""Gram matrices of sparse tables, which are computed without densifying, against those of the dense rows."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse

import bnscale
from bnscale.stats.factored import FactoredGramAccumulator, FactoredMatrix
from bnscale.stats.gram import GramColumnSlice
from tests.support import build_run_context

pytestmark = pytest.mark.usefixtures("client")

GENES = [f"g{index}" for index in range(120)]
REGULATORS = GENES[3:13]
SETTINGS = {"preset": "expression", "knowledge": {"regulators": REGULATORS}}


def simulate_counts(cell_count=4000, effect=0.8, seed=0):
    """Gene 20 + i follows regulator i. Depths vary, and a hidden factor moves the last 40 genes."""
    rng = np.random.default_rng(seed)
    log_rates = np.zeros((cell_count, len(GENES)))
    log_rates[:, 3:13] = log_rates[:, 20:30] = effect * rng.standard_normal((cell_count, 10))
    log_rates[:, 80:] = effect * rng.standard_normal((cell_count, 1))
    rates = np.exp(rng.normal(-3.2, 0.8, len(GENES)))
    rates[3:13] = rates[20:30] = rates[30:36] = 0.5
    counts = rng.poisson(rates * np.exp(log_rates + 0.4 * rng.standard_normal((cell_count, 1))))
    counts[:, 0], counts[:, 1] = 0, rng.poisson(30, cell_count)
    return pd.DataFrame(counts.astype(np.float32), columns=GENES)


def to_anndata(frame):
    obs = pd.DataFrame({"batch": np.arange(len(frame)) % 3}).astype(str).rename(index=str)
    return AnnData(sparse.csr_matrix(frame.to_numpy()), obs, pd.DataFrame(index=GENES))


@pytest.fixture(autouse=True)
def factored_calls(monkeypatch):
    """Make a small table tall and sharded, and count the factored batches."""
    monkeypatch.setattr("bnscale.preprocessing.profile.SAMPLED_CELLS", 1)
    monkeypatch.setattr("bnscale.io.dataset.CELLS_PER_SHARD", 150_000)
    monkeypatch.setattr("bnscale.io.dataset.CELLS_PER_BATCH", 20_000)
    calls, add = [], FactoredGramAccumulator.add
    monkeypatch.setattr(FactoredGramAccumulator, "add", lambda self, matrix: calls.append(1) or add(self, matrix))
    return calls


def compute_correlations(path, **settings):
    gram = build_run_context(str(path), **SETTINGS, **settings).statistics.compute_statistics().result().compute_gram()
    norms = np.sqrt(gram.moments.squares) + 1e-30
    return gram.scatter / norms / norms[gram.column_slice.regressors, None], gram.moments


def test_factored_gram_matches_numpy():
    rng = np.random.default_rng(0)
    entries = sparse.random_array((90, 12), density=0.2, format="csr", rng=rng)
    left, right = rng.standard_normal((90, 3)), rng.standard_normal((3, 12))
    row_logs, exponents, variances = rng.uniform(-2, 2, 90), rng.uniform(-0.5, 0.5, 12), rng.random(12)
    parts = []
    for rows in (slice(50), slice(50, None)):
        parts.append(part := FactoredMatrix.from_sparse(entries[rows]))
        part.add_product(left[rows], right)
        part.scale_exponentially(row_logs[rows], exponents, 2.0)
        part.noise_variances += variances
    accumulator = FactoredGramAccumulator(parts[0], GramColumnSlice(np.array([1, 5, 11]), 4, 12))
    accumulator.add(parts[1])
    gram, dense = accumulator.to_gram(), (entries.toarray() + left @ right) * np.exp(np.outer(row_logs, exponents))
    expected = 90 * (np.cov(dense.T, bias=True) + np.diag(variances))
    assert gram.scatter == pytest.approx(expected[[1, 5, 11], 4:], abs=0.02)
    assert gram.moments.squares == pytest.approx(expected.diagonal(), rel=2e-4)
    assert gram.moments.means == pytest.approx(dense.mean(axis=0), abs=1e-4)


@pytest.mark.parametrize(
    ("is_normalized", "settings"),
    [
        (False, {}),
        (False, {"annotations": {"covariates": ["batch"]}}),
        (False, {"prepare": {"transform": "log"}}),
        (False, {"data": {"variables": GENES[:100]}}),
        (True, {}),
    ],
)
@pytest.mark.parametrize("block_budget", [1 << 28, 10_000])
def test_sparse_products_match_dense_ones(tmp_path, monkeypatch, factored_calls, is_normalized, settings, block_budget):
    monkeypatch.setattr("bnscale.preprocessing.normalization.MIN_COINCIDENCES", 1e-9)  # no noise
    monkeypatch.setattr("bnscale.stats.provider.gram_blocks._BLOCK_BUDGET_BYTES", block_budget)
    frame = simulate_counts()
    frame = np.log1p(1e4 * frame.div(frame.sum(axis=1), axis=0)) if is_normalized else frame
    to_anndata(frame).write_h5ad(path := tmp_path / "cells.h5ad")
    correlations, moments = compute_correlations(path, **settings)
    assert factored_calls
    factored_calls.clear()
    monkeypatch.setattr("bnscale.preprocessing.filtering.MAX_SPARSE_DENSITY", 0.0)
    expected, expected_moments = compute_correlations(path, **settings)
    assert not factored_calls
    # Rounding decides whether a sample's maximum is beyond the last knot of its normal scores, which jump there.
    assert np.median(np.abs(correlations - expected)) < 1e-5
    assert correlations == pytest.approx(expected, abs=2e-3)
    assert moments.squares == pytest.approx(expected_moments.squares, rel=0.02)
    assert moments.squares[0] == 0


def test_the_ridge_is_the_expectation_of_the_noise(tmp_path, monkeypatch):
    to_anndata(simulate_counts()).write_h5ad(path := tmp_path / "cells.h5ad")
    correlations, moments = compute_correlations(path)
    monkeypatch.setattr("bnscale.preprocessing.filtering.MAX_SPARSE_DENSITY", 0.0)
    expected, expected_moments = compute_correlations(path)
    assert moments.squares == pytest.approx(expected_moments.squares, rel=0.1)
    assert 0.002 < np.std(correlations - expected) < 4000**-0.5


def test_dense_and_sparse_inputs_give_the_same_true_edges(factored_calls):
    frame = simulate_counts()
    first, second = (bnscale.learn(table, **SETTINGS).edges for table in (frame, to_anndata(frame)))
    assert factored_calls
    pd.testing.assert_frame_equal(first, second)
    likely = first[first["probability"] > 0.5]
    assert set(zip(likely["source"], likely["target"], strict=True)) >= set(zip(REGULATORS, GENES[20:30], strict=True))


def test_independent_sparse_genes_get_no_edges(factored_calls):
    edges = bnscale.learn(to_anndata(simulate_counts(effect=0.0)), **SETTINGS).edges
    assert factored_calls
    assert edges.loc[edges["target"] != "g1", "adjacency"].max() < 0.5


def test_empty_cells_are_still_missing(factored_calls):
    frame = simulate_counts().assign(g1=lambda frame: 10 * frame["g1"])
    frame.iloc[[5, 3000]] = 0.0
    result = bnscale.learn(to_anndata(frame), **SETTINGS, method={"max_steps": 2})
    assert factored_calls
    assert result.nodes["missing"][3] == pytest.approx(2 / 4000)


def test_an_infinite_entry_is_reported():
    frame = simulate_counts()
    frame.loc[2500, "g7"] = np.inf
    with pytest.raises(bnscale.InputError, match=r"Infinite values in .*g7"):
        bnscale.learn(to_anndata(frame), **SETTINGS)

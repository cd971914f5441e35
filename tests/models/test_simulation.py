import tracemalloc

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy.stats import chisquare

from bnscale.exceptions import InputError
from bnscale.models import query, random_network, simulate, simulate_to, simulation


@pytest.mark.parametrize("seed", range(3))
def test_rows_follow_the_joint(make_small_network, compute_full_joint, seed):
    network = make_small_network(seed)
    expected, rows = 200_000 * compute_full_joint(network), simulate(network, 200_000, seed).to_pandas()
    counts = np.zeros(expected.shape)
    np.add.at(counts, tuple(rows[name].cat.codes for name in rows), 1)
    assert not counts[expected == 0].any()
    common = expected > 5
    assert chisquare(counts[common], expected[common], sum_check=False).pvalue > 1e-3


def test_continuous_rows_have_the_right_moments(mixed_network):
    rows = simulate(mixed_network, 100_000).to_pandas().query("soil == 'clay'")
    for name, moments in query(mixed_network, mixed_network.continuous, {"soil": "clay"}).items():
        assert {"mean": rows[name].mean(), "sd": rows[name].std()} == pytest.approx(moments, abs=0.04)


def test_rows_depend_on_the_seed_and_not_on_the_batches(mixed_network, monkeypatch, tmp_path):
    single_batch = simulate(mixed_network, 20_000)
    monkeypatch.setattr(simulation, "CELLS_PER_BATCH", 1)
    simulate_to(mixed_network, tmp_path / "parts", 20_000)
    assert len(list((tmp_path / "parts").iterdir())) == 3
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "parts"), single_batch.to_pandas())
    assert simulate(mixed_network, 100) == single_batch[:100] != simulate(mixed_network, 100, seed=2)


def test_memory_does_not_grow_with_the_rows(monkeypatch, tmp_path):
    monkeypatch.setattr(simulation, "CELLS_PER_BATCH", 100_000)
    network = random_network(10)
    tracemalloc.start()
    simulate_to(network, tmp_path / "rows.parquet", 500_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pq.read_metadata(tmp_path / "rows.parquet").num_rows == 500_000
    assert peak < 500_000 * 10 * 8 / 5


def test_true_edges_are_written_next_to_the_data(run_command):
    run_command("simulate --variables 30 --degree 3 --levels 3 --rows 50 --out sim.parquet")
    truth = pd.read_csv("sim.truth.tsv", sep="\t")
    assert list(truth.itertuples(index=False)) == random_network(30, 3, 3).edges
    assert len(truth) == 45
    assert pd.read_parquet("sim.parquet").shape == (50, 30)


def test_existing_output_requires_overwrite(mixed_network, tmp_path):
    simulate_to(mixed_network, tmp_path / "rows.parquet", 10)
    with pytest.raises(InputError, match="already exists"):
        simulate_to(mixed_network, tmp_path / "rows.parquet", 20)
    with pytest.raises(InputError, match="rows >= 1"):
        simulate_to(mixed_network, tmp_path / "rows.parquet", 0, overwrite=True)
    with pytest.raises(InputError, match="holds other files"):
        simulate_to(mixed_network, tmp_path, 20, overwrite=True)
    assert len(pd.read_parquet(tmp_path / "rows.parquet")) == 10
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rows.parquet", "rows.truth.tsv"]

"""Each statistic, computed in chunks, against NumPy on all rows."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnscale.stats.contingency import count_table
from bnscale.stats.gram import GramColumnSlice
from bnscale.stats.grouped import GroupedGramStatistic
from bnscale.stats.least_squares import solve_least_squares


@given(seed=st.integers(0, 99), cuts=st.sets(st.integers(1, 199), max_size=6))
def test_grouped_grams_match_numpy_for_any_chunking(seed, cuts):
    rng = np.random.default_rng(seed)
    values, groups = rng.normal(5, 2, (200, 5)), rng.choice([0, 2, 300], 200).astype(np.int32)
    statistic = GroupedGramStatistic(GramColumnSlice(np.array([0, 3]), 1, 5), group_count=3)
    batches = list(zip(np.split(values.copy(), sorted(cuts)), np.split(groups, sorted(cuts)), strict=True))
    states = [statistic.chunk(batches[start : start + 2]) for start in range(0, len(batches), 2)]
    grams = statistic.finalize(reduce(statistic.combine, states))
    assert list(grams) == [0, 2, 300]
    assert statistic.estimate_memory() == sum(gram.scatter.nbytes for gram in grams.values())
    for group, gram in grams.items():
        rows = np.column_stack([np.ones(200), values])[groups == group]
        assert gram.to_uncentered() == pytest.approx(rows[:, [0, 1, 4]].T @ rows[:, [0, 2, 3, 4, 5]])


def test_least_squares_matches_numpy_with_a_repeated_regressor():
    rng = np.random.default_rng(0)
    regressors, responses = rng.normal(size=(50, 3))[:, [0, 1, 2, 0]], rng.normal(size=(50, 2))
    fit = solve_least_squares(regressors.T @ regressors, regressors.T @ responses, 1e-9)
    expected = np.linalg.lstsq(regressors, responses)[0]
    assert fit.coefficients == pytest.approx(expected)
    assert fit.explained == pytest.approx(((regressors @ expected) ** 2).sum(axis=0))
    assert fit.rank == 3


def test_count_table_skips_incomplete_rows():
    codes = np.random.default_rng(0).choice(np.array([0, 1, 255], np.uint8), (3, 5000))
    expected = [[np.sum((codes[2] == first) & (codes[0] == second)) for second in (0, 1)] for first in (0, 1)]
    assert count_table(codes, np.array([2, 0]), (2, 2), 255).tolist() == expected

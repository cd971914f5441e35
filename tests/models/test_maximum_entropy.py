import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import entr

from bnscale import InputError, complete_table

PARENTS = {"smoker": ["no", "yes"], "age": ["young", "middle", "old"]}


def test_unconstrained_states_share_the_remainder():
    table = complete_table("y", list("abc"), PARENTS, [("a", {"smoker": "yes"}, 0.6), ("c", {"smoker": "no"}, 0)]).table
    assert table[1] == pytest.approx(np.tile([0.6, 0.2, 0.2], (3, 1)), abs=1e-6)
    assert table[0] == pytest.approx(np.tile([0.5, 0.5, 0.0], (3, 1)), abs=1e-6)


def test_the_table_solves_the_primal_problem():
    weights = np.random.default_rng(0).dirichlet(np.ones(6)).reshape(2, 3)
    constraints = [("ill", {"smoker": "yes"}, 0.3), ("ill", {"age": "old"}, 0.4), ("ill", {}, 0.25)]
    masks = [np.outer([0, 1], [1, 1, 1]), np.outer([1, 1], [0, 0, 1]), np.ones((2, 3))]
    matrix = np.array([(mask * weights / (mask * weights).sum()).ravel() for mask in masks])
    expected = minimize(
        lambda risks: -weights.ravel() @ (entr(risks) + entr(1 - risks)),
        np.full(6, 0.3),
        bounds=[(1e-9, 1 - 1e-9)] * 6,
        constraints={"type": "eq", "fun": lambda risks: matrix @ risks - [0.3, 0.4, 0.25]},
        tol=1e-14,
    ).x
    table = complete_table("y", ["well", "ill"], PARENTS, constraints, weights).table
    assert table[..., 1].ravel() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ([("a", {}, 0.7), ("b", {}, 0.7)], "These conflict"),
        ([("d", {}, 0.5)], "has no state 'd'"),
        ([("a", {"sex": "f"}, 0.5)], "not a parent"),
        ([("a", {}, 30)], r"not in \[0, 1\]"),
    ],
)
def test_invalid_constraints_are_named(constraints, message):
    with pytest.raises(InputError, match=message):
        complete_table("y", list("abc"), PARENTS, constraints)


@pytest.mark.parametrize("constraint", [("a", 0.5), ("a", None, 0.5), ("a", {}, "0.5"), "a"])
def test_a_malformed_constraint_is_rejected(constraint):
    with pytest.raises(InputError, match="must be"):
        complete_table("x", ["a", "b"], {}, [constraint])

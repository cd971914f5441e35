"""Edge-case tables, end to end: each gives a correct result, or an error that names the offending columns."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bnscale
from bnscale import InputError

pytestmark = pytest.mark.usefixtures("client")

METHODS = [
    {"method.name": "exact"},
    {"method.name": "mcmc"},
    {"method.name": "search", "model.score": "bic"},
    {"method.name": "bagged", "method.max_steps": 16},
    {"method.name": "bagged", "method.max_steps": 16, "model.score": "bic"},
    {"preset": "expression", "method.max_steps": 16},
]


def make_chain(row_count=300):
    """a → b → c, and an isolated variable."""
    noise = np.random.default_rng(2).normal(size=(row_count, 4))
    return pd.DataFrame(np.c_[noise[:, :3].cumsum(axis=1), noise[:, 3]], columns=["a", "b", "c", "isolated"])


def check_and_get_skeleton(result):
    assert np.isfinite(result.run["best_log_score"])
    if "edges" in result.run["tables"]:
        assert np.isfinite(result.edges[["probability", "adjacency", "importance"]].to_numpy()).all()
    return {frozenset(pair) for pair in result.best_dag[["source", "target"]].to_numpy()}


def parse_edges(*edges):
    return {frozenset(edge.split("-")) for edge in edges}


@pytest.mark.parametrize("settings", METHODS, ids=str)
def test_constant_and_empty_columns_have_no_edges(settings, captured_log):
    result = bnscale.learn(make_chain().assign(constant=0.1, zero=0.0, empty=np.nan), **settings)
    assert check_and_get_skeleton(result) == parse_edges("a-b", "b-c")
    assert {"constant", "zero", "empty"} <= set(result.nodes["name"])
    assert "'constant'" in captured_log.text


@pytest.mark.parametrize("settings", METHODS, ids=str)
def test_duplicated_and_collinear_columns(settings):
    frame = make_chain().assign(duplicate=lambda frame: frame.a, total=lambda frame: frame.b + 2 * frame.c)
    result = bnscale.learn(frame, **settings)
    skeleton = check_and_get_skeleton(result)
    assert parse_edges("a-duplicate") <= skeleton
    assert "preset" in settings or "isolated" not in set().union(*skeleton)
    assert len(skeleton & parse_edges("b-c", "b-total", "c-total")) >= 2
    if "edges" in result.run["tables"]:
        assert (result.edges.query("source == 'isolated'")["adjacency"] < 0.5).all()


@pytest.mark.parametrize("settings", METHODS[3:], ids=str)
def test_columns_that_are_constant_or_equal_only_inside_a_bag(settings):
    frame = make_chain().assign(rare=0.0, near_duplicate=lambda frame: frame.a)
    frame.loc[7, ["rare", "near_duplicate"]] = 1.5
    result = bnscale.learn(frame, **settings)
    assert parse_edges("a-near_duplicate", "b-c") <= check_and_get_skeleton(result)
    assert not (result.edges.query("source == 'rare'")["adjacency"] > 0.75).any()  # it is in half the bags


def test_constant_duplicate_and_empty_discrete_columns():
    frame = (make_chain(2000) > 0).assign(constant="x", duplicate=lambda frame: frame.c, empty=None)
    skeleton = check_and_get_skeleton(
        bnscale.learn(frame.astype({"a": "Int8", "b": "boolean", "isolated": "category"}))
    )
    assert parse_edges("a-b", "c-duplicate") <= skeleton
    assert set().union(*skeleton) == {"a", "b", "c", "duplicate"}


def test_parents_with_many_levels():
    """Five parents of 200 levels have 3e11 configurations, of which at most 2,000 occur."""
    values = np.random.default_rng(0).integers(200, size=(2000, 5))
    frame = pd.DataFrame(values, columns=list("pqrst")).assign(child=values[:, 0] % 2)
    required = [[parent, "child"] for parent in "pqrst"]
    result = bnscale.learn(frame, data={"types": "discrete"}, knowledge={"required": required})
    assert check_and_get_skeleton(result) >= {frozenset(pair) for pair in required}
    assert check_and_get_skeleton(bnscale.learn(frame, data={"types": "discrete"})) == parse_edges("p-child")


def test_text_column_with_thousands_of_levels(captured_log):
    frame = make_chain(6000).assign(town=[f"t{index % 3000}" for index in range(6000)])
    assert check_and_get_skeleton(bnscale.learn(frame)) == parse_edges("a-b", "b-c")
    assert "too many distinct values): 'town'" in captured_log.text
    with pytest.raises(InputError, match="'town' has more than 255 distinct values"):
        bnscale.learn(frame.sort_values("town").assign(town=lambda frame: frame.town.shift(4500).fillna("t")))


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_extreme_units(scale):
    assert check_and_get_skeleton(bnscale.learn(make_chain().assign(b=lambda frame: frame.b * scale))) == parse_edges(
        "a-b", "b-c"
    )


def make_chain_with_value(value, dtype=object):
    frame = make_chain().astype({"b": dtype})
    frame.loc[200, "b"] = value
    return frame


@pytest.mark.parametrize("settings", [{}, {"preset": "expression"}], ids=str)
@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (make_chain_with_value(-np.inf, float), "Infinite values in 'b'"),
        (make_chain_with_value("oops"), "Column 'b' mixes text, such as 'oops'"),
        (make_chain_with_value("oops", str), "Column 'b' contains numbers, and also 'oops'"),
        (make_chain().astype({"b": str}), "Column 'b' contains numbers as text"),
        (make_chain().set_axis(list("abca"), axis=1), "more than one variable is called 'a'"),
        (make_chain()[:1], "only one row"),
        (make_chain()[:0], "no rows"),
        (make_chain()[["a"]], "at least 2 variables"),
        (pd.DataFrame(), "no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_tables_are_rejected(frame, message, settings):
    with pytest.raises(InputError, match=message):
        bnscale.learn(frame, **settings)


def test_two_rows():
    result = bnscale.learn(make_chain()[:2])
    check_and_get_skeleton(result)
    assert (result.edges["adjacency"] < 0.9).all()


def test_dask_partitions_that_are_empty_or_differ_in_type():
    frame = (make_chain(600) > 0).astype(int).astype({"b": str})
    partitions = [frame[:0], frame[:250], frame[250:].astype({"a": float})]
    partitioned = dd.from_map(lambda partition: partition, partitions, meta=frame[:0], enforce_metadata=False)
    assert bnscale.learn(partitioned).edges.equals(bnscale.learn(frame).edges)


def test_names_are_preserved_in_configs_lists_and_outputs(expression, tmp_path):
    expression.rename(columns={"TP53": "nan"}).T.to_csv(tmp_path / "data.csv")
    (tmp_path / "tfs.txt").write_text('nan\nNA\nNO\n1-Mar\n007\nGène, "x"\n')
    (tmp_path / "job.yaml").write_text(
        "data:\n  path: data.csv\n  variables: tfs.txt\n  types: {NO: continuous, 007: continuous}\n"
        "knowledge:\n  regulators: tfs.txt\n  roots: [nan]\n  required: [[NA, NO], [1-Mar, 007]]\n"
    )
    bnscale.run(tmp_path / "job.yaml")
    result = bnscale.load(tmp_path / "results")
    assert list(result.nodes["name"]) == ["nan", *expression.columns[1:]]
    assert {("NA", "NO"), ("1-Mar", "007"), ("007", 'Gène, "x"')} <= set(
        map(tuple, result.best_dag[["source", "target"]].to_numpy())
    )

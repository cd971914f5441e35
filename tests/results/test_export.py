import csv
import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import anndata
import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bnscale
from bnscale import InputError
from bnscale.results.export.tabular import write_table


def list_pairs(table, source="source"):
    return list(zip(table[source], table["target"], strict=True))


def test_links_are_directed_only_if_compelled(small_result):
    assert small_result.links()[["source", "target", "directed", "interaction"]].to_numpy().tolist() == [
        ["A", "B", True, "activation"],
        ["A", "C", True, "repression"],
        ["D", "C", False, "activation"],  # though neither direction reaches 0.5
    ]
    assert list_pairs(small_result.links(0.1))[-1] == ("B", "E")
    assert small_result.links(graph="best_dag")["directed"].all()


def test_link_without_dominant_direction_is_undirected(make_result):
    assert not make_result([("a", "b", 0.55, 0.45, 0.55, 0.5)]).links()["directed"].any()


@given(st.dictionaries(st.sets(st.sampled_from("abcde"), min_size=2, max_size=2).map(frozenset),
                       st.tuples(st.floats(0, 0.5), st.floats(0, 0.5))), st.floats(0, 1))  # fmt: skip
def test_links_contain_each_pair_above_threshold_once(make_result, probabilities, threshold):
    edge_rows = [(*sorted(pair), forward, reverse, 0.0, 0.1) for pair, (forward, reverse) in probabilities.items()]
    links = make_result(edge_rows, list("edcba")).links(threshold)
    found = dict(zip(map(frozenset, list_pairs(links)), links["probability"], strict=True))
    assert len(found) == len(links)
    assert found == {pair: max(both) for pair, both in probabilities.items() if sum(both) >= threshold}


def test_lagged_feedback_loop_keeps_both_directions(lagged_result, tmp_path):
    links = lagged_result.links()
    assert sorted(links[["source", "target", "lag", "directed", "interaction"]].to_numpy().tolist()) == [
        ["x", "x", 1, True, "activation"],
        ["x", "y", 1, True, "activation"],
        ["y", "x", 1, True, "repression"],
    ]
    lagged_result.export(tmp_path / "net.graphml")
    assert sorted(nx.read_graphml(tmp_path / "net.graphml").edges(data="lag")) == [
        (*pair, 1) for pair in sorted(list_pairs(links))
    ]
    assert sorted(list_pairs(lagged_result.to_pyscenic(), "TF")) == [("x", "y"), ("y", "x")]


def test_graphml_has_all_variables_and_typed_attributes(small_result, tmp_path):
    assert small_result.export(tmp_path / "net.graphml") == 3
    graph = nx.read_graphml(tmp_path / "net.graphml")
    assert list(graph) == list("ABCDEF")
    assert graph.edges["A", "C"]["effect"] == -0.4
    assert graph.edges["D", "C"]["directed"] is False
    assert graph.edges["D", "C"]["weight"] == pytest.approx(0.85)


def test_graphml_preserves_names(special_names_result, tmp_path):
    special_names_result.export(tmp_path / "net.graphml")
    graph = nx.read_graphml(tmp_path / "net.graphml")
    assert list(graph.edges) == list_pairs(special_names_result.cpdag)
    assert all(name == label for name, label in graph.nodes(data="label"))


def test_csv_has_gephi_and_cytoscape_columns(small_result, tmp_path):
    small_result.export(tmp_path / "net.csv", top=3)
    table = pd.read_csv(tmp_path / "net.csv")
    assert table[["source", "target", "type", "interaction"]].iloc[-1].tolist() == [
        "D", "C", "Undirected", "activation",
    ]  # fmt: skip
    assert table["weight"].tolist() == pytest.approx([0.99, 0.9, 0.85])


@pytest.mark.parametrize(("name", "separator"), [("net.csv", ","), ("NET.TSV", "\t")])
def test_delimited_export_escapes_formulas(special_names_result, tmp_path, name, separator):
    special_names_result.export(tmp_path / name)
    with (tmp_path / name).open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file, delimiter=separator))[1:]
    assert not [cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))]
    assert [tuple(cell.removeprefix("'") for cell in row[:2]) for row in rows] == list_pairs(special_names_result.cpdag)


def test_xlsx_formats_names_as_text(special_names_result, tmp_path):
    special_names_result.export(tmp_path / "net.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "net.xlsx").active.iter_rows(min_row=2))
    assert [(row[0].value, row[1].value) for row in rows] == list_pairs(special_names_result.cpdag)
    assert {(cell.data_type, cell.number_format) for row in rows for cell in row[:2]} == {("s", "@")}
    assert rows[0][4].value == 0.9


def test_xlsx_preserves_value_types(tmp_path):
    columns = {
        "name": [" a & <b> ", None, "007"],
        "lag": [0, -1, 2],
        "directed": [True, False, True],
        "effect": [np.nan, 1 / 3e12, np.inf],
    }
    write_table(pd.DataFrame(columns), tmp_path / "table.xlsx", False)
    headings, *rows = openpyxl.load_workbook(tmp_path / "table.xlsx").active.values
    assert headings == tuple(columns)
    assert rows == [
        (" a & <b> ", 0, True, None),
        (None, -1, False, pytest.approx(1 / 3e12, rel=1e-15, abs=0)),
        ("007", 2, True, None),
    ]
    assert rows[0][2] is True


@pytest.mark.parametrize("name", ["<r>a & b</r>", "{=1+1}", "https://example.org"])
def test_xlsx_writes_markup_like_names_as_text(tmp_path, name):
    write_table(pd.DataFrame({"name": [name]}), tmp_path / "table.xlsx", False)
    cell = openpyxl.load_workbook(tmp_path / "table.xlsx").active["A2"]
    assert (cell.value, cell.data_type, cell.hyperlink) == (name, "s", None)


def test_xlsx_rejects_too_many_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("bnscale.results.export.tabular.MAX_XLSX_ROWS", 2)
    with pytest.raises(InputError, match="at most 2 rows, not 3"):
        write_table(pd.DataFrame({"lag": range(3)}), tmp_path / "table.xlsx", False)


@pytest.mark.parametrize("name", ["net.xlsx", "net.graphml"])
def test_xml_formats_reject_control_characters(make_result, tmp_path, name):
    with pytest.raises(InputError, match="control characters"):
        make_result([("a\x01", "b", 0.9, 0.0, 0.9, 0.5)]).export(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_dot_preserves_names_and_edge_styles(special_names_result, small_result, tmp_path):
    def render_dot(result, file_format):
        result.export(tmp_path / "net.dot", overwrite=True)
        return subprocess.run(["dot", f"-T{file_format}", tmp_path / "net.dot"], capture_output=True, check=True).stdout

    texts = ElementTree.fromstring(render_dot(special_names_result, "svg")).findall(".//{*}text")
    assert sorted(text.text for text in texts) == sorted(special_names_result.nodes["name"])
    edges = json.loads(render_dot(small_result, "json"))["edges"]
    assert [(edge.get("arrowhead"), edge.get("dir")) for edge in edges] == [(None, None), ("tee", None), (None, "none")]


def test_pyscenic_table_preserves_names(special_names_result, tmp_path):
    special_names_result.export(tmp_path / "adj.csv", "pySCENIC")
    table = pd.read_csv(tmp_path / "adj.csv", dtype={0: str, 1: str}, keep_default_na=False)
    assert list(table) == ["TF", "target", "importance"]
    assert list_pairs(table, "TF") == list_pairs(special_names_result.cpdag)


def test_pyscenic_table_omits_forbidden_edges(client, simulate_collider):
    knowledge = {"forbidden": [["c", "a"]]}
    result = bnscale.learn(simulate_collider(1), preset="expression", regulators=list("abc"), knowledge=knowledge)
    assert {("d", "c"), ("c", "a")} <= set(list_pairs(result.edges))
    table = result.to_pyscenic()
    assert set(table["TF"]) == set("abc")
    assert {("a", "c"), ("b", "c"), ("c", "d")} <= set(list_pairs(table, "TF"))
    assert ("c", "a") not in list_pairs(table, "TF")
    assert table["importance"].is_monotonic_decreasing
    assert result.to_sparse(column="importance")[3:].nnz == 0


def test_pyscenic_table_omits_annotation_nodes(make_result):
    edge_rows = [("phase", "a", 0.9, 0.0, 0.9, None), ("a", "b", 0.9, 0.0, 0.9, 0.5)]
    assert list_pairs(make_result(edge_rows, annotations={"nodes": "phase"}).to_pyscenic(), "TF") == [("a", "b")]


def test_sparse_matrix_follows_given_name_order(small_result):
    assert small_result.to_sparse(["C", "other", "A", "A"]).toarray().tolist() == [
        [0, 0, 0.1, 0], [0, 0, 0, 0], [0.8, 0, 0, 0], [0, 0, 0, 0],
    ]  # fmt: skip
    with pytest.raises(InputError, match="None of the run's variables"):
        small_result.to_sparse(["ENSG1", "ENSG2"])
    with pytest.raises(InputError, match="no column 'weight'"):
        small_result.to_sparse(column="weight")


def test_h5ad_contains_edge_matrices(special_names_result, tmp_path):
    special_names_result.export(tmp_path / "net.h5ad")
    data = anndata.read_h5ad(tmp_path / "net.h5ad")
    assert list(data.var_names) == list(special_names_result.nodes["name"])
    assert np.array_equal(data.varp["bnscale_probability"].toarray(), 0.9 * np.eye(data.n_vars, k=1))


def test_h5ad_into_matches_gene_name_column(small_result, tmp_path):
    var = pd.DataFrame({"symbol": list("ZCBA")}, index=["e1", "e2", "e3", "e4"])
    anndata.AnnData(np.eye(4), var=var).write_h5ad(tmp_path / "cells.h5ad")
    before = (tmp_path / "cells.h5ad").read_bytes()
    small_result.export(tmp_path / "both.h5ad", into=tmp_path / "cells.h5ad", threshold=0.5)
    data = anndata.read_h5ad(tmp_path / "both.h5ad")
    assert np.array_equal(data.X, np.eye(4))
    assert data.varp["bnscale_effect"].toarray()[3].tolist() == [0, -0.4, 0.6, 0]
    assert (tmp_path / "cells.h5ad").read_bytes() == before


def test_missing_anndata_error_names_extra(small_result, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "anndata", None)
    with pytest.raises(InputError, match=r"\.\[anndata\]"):
        small_result.export(tmp_path / "net.h5ad")


EXPORT_FORMATS = [(f"net.{suffix}", None) for suffix in ("graphml", "csv", "xlsx", "dot", "h5ad")] + [
    ("adj.tsv", "pyscenic")
]


@pytest.mark.parametrize(("name", "file_format"), EXPORT_FORMATS)
def test_single_graph_and_empty_runs_export(make_result, tmp_path, name, file_format):
    edge_rows = [("a", "b", 1.0, 0.0, 1.0, None), ("b", "c", 0.5, 0.5, 0.0, None)]
    lists_both_directions = name in ("net.h5ad", "adj.tsv")
    assert make_result(edge_rows, method="pc").export(tmp_path / name, file_format) == 2 + lists_both_directions
    assert make_result([], list("ab")).export(tmp_path / name, file_format, overwrite=True) == 0


def test_export_command_requires_overwrite_to_replace(run_directory, run_command, tmp_path):
    out = tmp_path / "new" / "net.csv"
    assert run_command("export", run_directory, "--out", out).stdout == f"3 edges: {out}\n"
    assert sorted(list_pairs(pd.read_csv(out))) == [("a", "c"), ("b", "c"), ("c", "d")]
    rejected = run_command("export", run_directory, "--out", out, "--top", 1)
    assert (rejected.exit_code, len(pd.read_csv(out))) == (2, 3)
    assert "--overwrite" in rejected.stderr
    run_command("export", run_directory, "--out", out, "--top", 1, "--overwrite")
    assert len(pd.read_csv(out)) == 1


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("net.txt", [], "End the name in .graphml"),
        ("net.dot", ["--format", "pyscenic"], "End the name in .tsv or .csv"),
        ("net.csv", ["--format", "scenic"], "Did you mean 'pyscenic'"),
        ("net.csv", ["--threshold", "50"], "from 0 to 1"),
        ("net.csv", ["--threshold", "nan"], "from 0 to 1"),
        ("net.csv", ["--top", "0"], "1 or more"),
        ("net.csv", ["--graph", "nodes"], "Choose among edges, best_dag"),
        ("net.csv", ["--graph", "cpdag", "--threshold", "0.9"], "does not apply to a single graph"),
        ("net.csv", ["--into", "cells.h5ad"], "requires the h5ad format"),
        ("net.h5ad", ["--into", "absent.h5ad"], "Cannot read absent.h5ad"),
    ],
)
def test_invalid_export_options_are_rejected(run_directory, run_command, tmp_path, name, options, message):
    invocation = run_command("export", run_directory, "--out", tmp_path / name, *options)
    assert invocation.exit_code == 2
    assert message in invocation.stderr
    assert not (tmp_path / name).exists()

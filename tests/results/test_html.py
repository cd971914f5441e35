import errno
import json
import re
import shlex
from dataclasses import replace
from html import unescape

import anndata
import numpy as np
import pandas as pd
import pytest

import bnscale
from bnscale.config.loader import read_config
from bnscale.io.directory import Directory
from bnscale.io.locks import lock_directory
from bnscale.results import html
from bnscale.results.report import embedding
from bnscale.results.report.config import build_rerun_instructions
from bnscale.results.report.encoding import round_for_display
from bnscale.results.store import add_table, write_result

EDGE_ROWS = [("a", "b", 0.9, 0.0, 0.9, 0.5, 0.01)]
BAG_DIAGNOSTICS = {"rms_mcse": 0.03}
FDR_TABLES = {"model_expected_fdr_edges": pd.DataFrame({"source": ["a"], "target": ["b"]})}


def get_section(result, name):
    return re.search(f'<section id="{name}".*?</section>', result.to_html(), re.DOTALL)[0]


def test_report_command_regenerates_identical_report(run_directory, run_command):
    written = (run_directory / "report.html").read_bytes()
    assert b"<h1>3 probable edges among 5 variables</h1>" in written
    (run_directory / "report.html").unlink()
    assert run_command("report", run_directory).stdout == f"{run_directory / 'report.html'}\n"
    assert (run_directory / "report.html").read_bytes() == written
    assert run_command("report", run_directory.parent).exit_code == 2


def test_render_failure_keeps_tables(small_result, tmp_path, monkeypatch):
    monkeypatch.setattr(html, "render_page", lambda *_: 1 / 0)
    write_result(small_result, tmp_path)
    assert len(bnscale.load(tmp_path).edges) == len(small_result.edges)
    assert not list(tmp_path.glob("*report*"))


def test_model_expected_fdr_is_omitted_for_gene_networks_and_bagged_runs(make_result):
    assert "model-expected false-discovery rate of 5%" in get_section(
        make_result(EDGE_ROWS, tables=FDR_TABLES), "reliability"
    )
    bagged = make_result(EDGE_ROWS, tables=FDR_TABLES, method="bagged", diagnostics=BAG_DIAGNOSTICS)
    gene_network = make_result(EDGE_ROWS, tables=FDR_TABLES)
    gene_network.run["config"]["summary"]["importance"] = "regression"
    assert "false-discovery" not in bagged.to_html() + gene_network.to_html()


def test_reliability_panel_reflects_run(make_result):
    assert 'class="good"' in get_section(make_result(EDGE_ROWS), "reliability")
    assert "no measure of confidence" in get_section(make_result(EDGE_ROWS, method="pc"), "reliability")
    assert "every edge here is chance" in get_section(make_result(EDGE_ROWS, prepare={"shuffle": True}), "reliability")
    assert "not whether it is real" in get_section(
        make_result(EDGE_ROWS, method="bagged", diagnostics=BAG_DIAGNOSTICS), "reliability"
    )

    statistics = dict.fromkeys(["adjacency", "largest_mcse", "adjacency_gap", "direction_gap"], 0.4)
    unsettled = make_result(
        EDGE_ROWS, tables={"unsettled": pd.DataFrame([{"source": "a", "target": "b", **statistics}])}
    )
    unsettled.run["converged"] = False
    assert 'class="poor"' in get_section(unsettled, "reliability")
    assert "method.max_steps at 800" in get_section(unsettled, "reliability")
    assert "0.40" in get_section(unsettled, "convergence")


@pytest.mark.parametrize(("threshold", "expected"), [(0.35, "threshold of 0.35"), (None, "No edge stands out")])
def test_shuffled_threshold_is_reported(make_result, threshold, expected):
    tables = {"beyond_chance_edges": FDR_TABLES["model_expected_fdr_edges"]}
    assert expected in get_section(
        make_result(EDGE_ROWS, diagnostics={"chance_threshold": threshold}, tables=tables), "reliability"
    )


@pytest.mark.parametrize(
    ("trace", "path"),
    [
        ({"bags": [20, 40], "rms_mcse": [0.1, 0.0]}, "M50,9.09 100,100"),
        ({"chain": 0, "sweep": [0, 100, 200], "log_weight": [-900.0, -60.0, -50.0]}, "M0,100 50,90.91 100,0"),
        ({"chain": [0], "sweep": 0, "log_weight": -5.0}, "M0,0h0"),
    ],
)
def test_traces_are_scaled_to_svg_coordinates(make_result, trace, path):
    assert f'd="{path}' in get_section(make_result(EDGE_ROWS, tables={"trace": pd.DataFrame(trace)}), "convergence")


def test_preparation_notes_and_parent_groups_are_escaped(make_result):
    groups = pd.DataFrame([{"group": 1, "members": "a, <c>", "target": "b", "probability": 0.93}])
    result = make_result(EDGE_ROWS, list("abc"), tables={"parent_groups": groups})
    result.run["preparation"].append("Adjusted for <batch>.")
    result.nodes.loc[2, "left_out"] = "constant"
    assert "Adjusted for &lt;batch&gt;." in get_section(result, "data")
    assert "constant: it has the same value in every row: c." in get_section(result, "data")
    assert re.search("a, &lt;c&gt;.*0.93", get_section(result, "regulators"))


def test_url_directories_are_omitted(make_result):
    text = make_result(EDGE_ROWS, data={"path": "sftp://example.org/home/ann/cells.parquet"}).to_html()
    assert "sftp://example.org/…/cells.parquet" in text
    assert "ann/" not in text


def test_url_credentials_are_redacted(make_result):
    text = make_result(EDGE_ROWS, data={"path": "https://ann:hunter2@example.org/cells.parquet?sig=abc123"}).to_html()
    assert "https://example.org/cells.parquet" in text
    assert "hunter2" not in text
    assert "abc123" not in text


def test_link_limit_keeps_most_probable_links(small_result, monkeypatch):
    monkeypatch.setattr(embedding, "MAX_EMBEDDED_LINKS", 3)
    embedded = json.loads(re.search('<script id="page-data".*?>(.*?)</script>', small_result.to_html())[1])
    assert embedded["links"]["adjacency"] == [0.99, 0.9, 0.85]
    assert embedded["linkCounts"] == [len(small_result.links(index / 100)) for index in range(101)]


def test_vendored_library_licenses_are_included(small_result):
    footer = small_result.to_html().split("<footer>")[1].split("</footer>")[0]
    assert footer.count("Permission") == 4


@pytest.mark.parametrize(("specification", "options"), [(".2f", (2,)), (".3g", (3, True))])
def test_shortened_values_format_like_the_originals(specification, options):
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(size=20_000) * 10.0 ** rng.integers(-1, 3, 20_000), np.arange(2000) / 1600]
    shortened = round_for_display(values, *options)
    assert [format(value, specification) for value in shortened] == [format(value, specification) for value in values]
    np.testing.assert_allclose(shortened, values, rtol=1e-4, atol=5.1e-5)


def test_sampling_terms_and_score_are_defined(make_result):
    assert 'href="#term-sweep"' in get_section(make_result(EDGE_ROWS), "reliability")
    assert 'id="term-sweep"' in get_section(make_result(EDGE_ROWS), "terms")
    bagged = make_result(EDGE_ROWS, method="bagged", diagnostics=BAG_DIAGNOSTICS)
    assert "A random half of the rows" in get_section(bagged, "terms")
    assert "sweep" not in get_section(bagged, "terms")
    assert "Bayesian Gaussian equivalent" in get_section(bagged, "model")


def test_feedback_loop_keeps_both_directions(make_result):
    result = make_result([("a", "b", 0.9, 0.0, 0.9, 0.5), ("a", "c", 0.6, 0.3, 0.55, 0.5)])
    result.edges.loc[result.edges["source"] == "b", ["probability", "compelled", "adjacency"]] = 0.55, 0.55, 0.9
    links = result.links().set_index(["source", "target"])["directed"]
    assert links.to_dict() == {("a", "b"): True, ("a", "c"): False, ("b", "a"): True}


def test_page_states_layer_and_matched_regulators_and_its_config_reruns(
    client, simulate_collider, run_command, tmp_path, monkeypatch
):
    frame = simulate_collider(1).rename(index=str)
    anndata.AnnData(frame, layers={"shifted": frame + 10}).write_h5ad(tmp_path / "cells.h5ad")
    regulators = ["a", "b", "c", *(f"absent {index}" for index in range(100)), "NO", "/x", "\x85\u2028", "é😀"]
    result = bnscale.learn(tmp_path / "cells.h5ad", regulators=regulators, seed=7, out=tmp_path / "run")
    overview = get_section(result, "overview")
    assert "3 of 107 listed regulators" in overview
    assert "X, which looks scaled" in overview
    config, command = (
        unescape(re.search(f'<pre id="{name}".*?>(.*?)</pre>', result.to_html(), re.DOTALL)[1])
        for name in ("config-text", "command")
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").write_text(config, encoding="utf-8")
    assert run_command(*shlex.split(command)[1:]).exit_code == 0
    rerun = bnscale.load(tmp_path / "rerun")
    assert rerun.run["config"] | {"output": None} == result.run["config"] | {"output": None}
    pd.testing.assert_frame_equal(rerun.edges, bnscale.load(tmp_path / "run").edges)


def test_config_keeps_globs_and_distinguishes_equal_file_names(make_result, tmp_path):
    settings = {"path": "/private/cells/*/part.parquet", "missing": "/"}
    result = make_result(EDGE_ROWS, data=settings, knowledge={"tiers": ["/private/a/t.txt", "/private/b/t.txt"]})
    (path := tmp_path / "config.yaml").write_text(build_rerun_instructions(result.run["config"]).config)
    config = read_config(path, {})
    assert (config.data.path, config.data.missing) == (f"{tmp_path}/*/part.parquet", "/")
    assert len(set(config.knowledge.tiers)) == 2
    assert "private" not in result.to_html()


def test_heatmap_shows_markers_but_no_group_of_single_samples(small_result):
    markers = pd.DataFrame({"group": ["<T>", "B cell", "patient 7"], "sample_count": [50, 3, 1], "regulator": "A"})
    page = small_result.to_html(markers.assign(effect_size=[1.26, -0.5, 9.0], qvalue=[0.01, 0.5, 0.0], unit="sample"))
    assert re.search(r"&lt;T&gt;.*up significant.*>1\.3<", page)
    assert re.search(r'B cell.*class="down".*>-0\.5<', page)
    assert "patient 7" not in page


def test_both_parents_of_a_lagged_interaction_have_no_sign(lagged_result):
    products = pd.DataFrame({"source": ["x"], "target": ["x"], "lag": [1], "modifier": ["y (t-1)"]})
    result = replace(lagged_result, tables={**lagged_result.tables, "interactions": products})
    signs = result.links().set_index(["source", "target"])["interaction"].to_dict()
    assert signs == {("x", "x"): "unsigned", ("y", "x"): "unsigned", ("x", "y"): "activation"}
    assert "x (t-1) × y (t-1) → x" in get_section(result, "model")


def test_failure_to_add_markers_leaves_the_directory_unchanged(run_directory, monkeypatch):
    def read_files():
        return {path.name: path.read_bytes() for path in run_directory.iterdir()}

    def open_until_disk_is_full(filesystem, path, mode="rb", **options):
        if mode == "wb" and "report.html" in path:
            raise OSError(errno.ENOSPC, "No space left on device")
        return open(path, mode)

    markers = pd.DataFrame({"group_by": ["type"], "group": "B", "regulator": "a", "effect_size": 1.0, "qvalue": 0.01})
    markers = markers.assign(unit="sample", sample_count=9)
    arguments = bnscale.load(run_directory), run_directory, "activity_markers", markers
    directory = Directory.from_location(run_directory)
    with lock_directory(directory):
        expected = read_files()
        with pytest.raises(bnscale.InputError, match="Another run"):
            add_table(*arguments)
    monkeypatch.setattr(type(directory.filesystem), "open", open_until_disk_is_full)
    with pytest.raises(OSError, match="No space"):
        add_table(*arguments)
    assert read_files() == expected

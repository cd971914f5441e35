"""Tests of report.html in headless Chromium, offline."""

import csv
import io
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import bnscale

playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright, of the dev extra")
expect = playwright.expect

RELEASED_RUNS = Path(__file__).parents[1] / "fixtures" / "v1" / "runs"


@pytest.fixture(scope="module")
def context():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path).new_context(offline=True)


@pytest.fixture
def open_report(context, tmp_path):
    """Return a function that opens a result's report. Any error, dialog or request for another file fails the test."""
    page, unexpected_events, local_prefixes = context.new_page(), [], (tmp_path.as_uri(), "data:", "blob:")
    page.on("pageerror", lambda error: unexpected_events.append(str(error)))
    page.on("console", lambda message: unexpected_events.append(message.text))
    page.on("dialog", lambda dialog: (unexpected_events.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(local_prefixes) or unexpected_events.append(request.url))

    def open_page(result, fragment=""):
        path = tmp_path / f"report{len(list(tmp_path.iterdir()))}.html"
        path.write_text(result.to_html(), encoding="utf-8")
        page.goto(path.as_uri() + fragment)
        return page

    yield open_page
    page.close()
    assert unexpected_events == []


def get_drawn_edges(page):
    """Return each drawn edge's source, target and shape."""
    return page.evaluate(
        """[...document.querySelectorAll("#drawing .edge")].map(({ dataset: { link, shape } }) =>
            [names[links.source[link]], names[links.target[link]], shape].join(" "))"""
    )


def get_column(page, heading, table="edges"):
    index = page.locator(f"#{table}-table th").all_text_contents().index(heading)
    return page.locator(f"#{table}-table td:nth-child({index + 1})").all_text_contents()


def wait_for_status(page, status):
    expect(page.locator("#status")).to_contain_text(re.compile(f"^{re.escape(status)}"))


def download_bytes(page, selector):
    with page.expect_download() as download:
        page.click(selector)
    return download.value.path().read_bytes()


def download_table(page, table="edges"):
    return pd.read_csv(io.BytesIO(download_bytes(page, f"#{table}-table .download")))


def paste_clipboard(page):
    page.evaluate("document.body.appendChild(document.createElement('textarea')).focus()")
    page.keyboard.press("ControlOrMeta+V")
    expect(page.locator("textarea")).not_to_have_value("")
    return page.input_value("textarea")


def find_covered_arrowheads(page):
    """Return the arrowheads whose center is under a node's label."""
    return page.evaluate(
        """(labels => [...document.querySelectorAll(".edge [transform]")].map((head) => head.getBoundingClientRect())
            .filter(({ x, y, width, height }) => labels.some((box) => Math.abs(x + width / 2 - box.x - box.width / 2)
                < box.width / 2 && Math.abs(y + height / 2 - box.y - box.height / 2) < box.height / 2)).length
        )([...document.querySelectorAll(".node text")].map((label) => label.getBoundingClientRect()))"""
    )


def test_edge_styles_differ_and_threshold_filters_exactly(open_report, small_result):
    page = open_report(small_result)
    assert get_drawn_edges(page) == ["A B arrow", "A C bar", "D C undirected"]
    assert get_column(page, "type") == ["positive", "negative", "undirected, positive"]
    for threshold, count in (("0.2", 4), ("0.21", 3), ("0.9", 2), ("1", 0)):
        page.fill("#threshold", threshold)
        wait_for_status(page, f"{count} edges")
        assert len(get_drawn_edges(page)) == len(get_column(page, "source")) == count


def test_chosen_variable_lists_only_its_own_edges_by_role(open_report, make_result):
    pairs = [("hub", "a"), ("hub", "b"), ("a", "b"), ("parent", "hub"), ("b", "far")]
    page = open_report(make_result([(*pair, 0.9, 0, 0.9, 0.5) for pair in pairs] + [("c", "hub", 0.5, 0.4, 0, 0.5)]))
    page.click("#drawing .node >> text=hub")
    wait_for_status(page, "4 edges of hub.")
    assert page.locator("#panel .link").all_text_contents() == ["2 children", "1 parent", "1 undirected edge"]
    assert len(get_drawn_edges(page)) == len(get_column(page, "source")) == 4
    for radius, count in (("1", 5), ("2", 6)):
        page.select_option("#radius", radius)
        assert (len(get_drawn_edges(page)), len(get_column(page, "source"))) == (count, 4)
    page.click("#panel >> text=2 children")
    assert get_column(page, "target") == ["a", "b"]
    assert get_column(page, "children", "regulators")[0] == "2"


def test_filters_select_the_rows_that_are_downloaded_and_copied(open_report, gene_result):
    page = open_report(gene_result)
    page.fill("#source-filter", "tf1, TF2 tf3")
    page.fill("#target-filter", "gene")
    page.select_option("#sign-filter", "repression")
    page.select_option("#prior-filter", "new")
    expected = gene_result.links().query("source in ('TF1', 'TF2', 'TF3') and effect < 0 and not in_prior")
    expected = expected[expected["target"].str.startswith("GENE")].reset_index(drop=True)
    wait_for_status(page, f"{len(expected)} edges after the filters")
    assert len(expected) > len(get_column(page, "source"))
    columns = ["source", "target", "interaction", "adjacency", "effect", "importance"]
    downloaded = download_table(page)
    pd.testing.assert_frame_equal(downloaded[columns], expected[columns], check_dtype=False, atol=6e-5)
    page.click("#edges-table .copy")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(paste_clipboard(page)), sep="\t"), downloaded)


def test_names_stay_text_in_page_and_download(open_report, special_names_result):
    names = list(special_names_result.nodes["name"])
    special_names_result.run["config"]["data"]["path"] = "</title><img src=x onerror=alert(3)>"
    special_names_result.run["preparation"].append(names[0])
    page = open_report(special_names_result)
    assert get_column(page, "source") == names[:-1]
    rows = csv.DictReader(io.StringIO(download_bytes(page, "#edges-table .download").decode("utf-8-sig")))
    assert [row["source"] for row in rows] == ["'" * (name[0] in "='@") + name for name in names[:-1]]
    for name in (names[0], names[1], "__proto__"):
        page.fill("#search", name)
        expect(page.locator("#panel-name")).to_have_text(name)
    page.reload()
    wait_for_status(page, "2 edges of __proto__.")
    assert page.locator("img, main script").count() == 0


def test_numbers_equal_those_of_the_command(open_report, make_result):
    values = [0.9951, 0.875, 0.8249999, 0.8251, 0.625, 0.615, 0.5]
    edge_rows = [("a", f"b{index}", value, 0.0, value, 0.5 - value) for index, value in enumerate(values)]
    result = make_result(edge_rows, summary={"importance": "regression"})
    result.edges["importance"] = [1234.5, 12.25, 0.3125, 0.10049, 0.1, 1.235e-4, 1.235e-5, *[0.0] * 7]
    page, listing = open_report(result), result.summary().split("edges:\n")[1].split("\n\n")[0]
    printed = pd.read_csv(io.StringIO(listing), sep=r"\s+", dtype=str)
    assert "7 pairs" in result.summary()
    for heading in ("probability", "adjacency", "compelled", "effect", "importance"):
        assert get_column(page, heading) == printed[heading].tolist()


def test_drawing_follows_threshold_beyond_its_capacity(open_report, gene_result):
    page = open_report(gene_result)
    for threshold in (0, 0.3, 0.6):
        links = gene_result.links(threshold)
        page.fill("#threshold", str(threshold))
        wait_for_status(page, f"{len(links):,} edges. Drawn as modules")
        labels = page.locator("#drawing .node text").all_text_contents()
        assert dict(zip(labels[1::2], map(int, labels[::2]), strict=True)) == links["source"].value_counts().to_dict()
        assert find_covered_arrowheads(page) == 0
    page.fill("#threshold", "0.9")
    wait_for_status(page, f"{len(gene_result.links(0.9))} edges")
    assert len(get_drawn_edges(page)) == len(gene_result.links(0.9))
    assert find_covered_arrowheads(page) == 0
    label_count = page.locator("#drawing text").count()
    page.dblclick("#zoom-in")
    assert page.locator("#drawing text").count() > label_count


def test_history_and_url_restore_the_view(open_report, gene_result):
    page = open_report(gene_result)
    page.click("#edges-table th >> text=effect")
    page.click("#edges-table .next")
    overview = get_column(page, "target")
    page.click("#regulators .name >> nth=0")
    page.fill("#threshold", "0.25")
    expect(page.locator("#edges-scope")).to_contain_text("0.25")
    page.select_option("#sign-filter", "activation")
    page.click("nav >> text=Config")
    status, targets = page.text_content("#status"), get_column(page, "target")
    for _ in range(2):
        page.evaluate("history.back()")
    expect(page.locator("#threshold-value")).to_have_text("0.50")
    page.evaluate("history.back()")
    expect(page.locator("#panel")).to_be_hidden()
    assert get_column(page, "target") == overview
    page.evaluate("history.go(3)")
    wait_for_status(page, status)
    page = open_report(gene_result, page.evaluate("location.hash"))
    assert (page.text_content("#status"), get_column(page, "target")) == (status, targets)
    assert (page.input_value("#threshold"), page.input_value("#sign-filter")) == ("0.25", "activation")


def test_keyboard_chooses_matches_and_keeps_focus(open_report, gene_result):
    page = open_report(gene_result)
    page.fill("#search", "ne299")
    assert page.locator("#suggestions li").all_text_contents()[:2] == ["GENE299", "GENE2990"]
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#panel-name")).to_have_text("GENE2990")
    expect(page.locator("#search")).to_be_focused()
    page.press("#regulators .name >> nth=0", "Enter")
    expect(page.locator("#panel-name")).to_be_focused()
    expect(page.locator("#panel-name")).to_be_in_viewport()
    page.keyboard.press("Tab")
    expect(page.locator("#panel .link").first).to_be_focused()
    for text, reason in (("rar", "rarely detected"), ("sox", "regulator, but not in the data"), ("zz", "no such")):
        page.fill("#search", text)
        page.keyboard.press("Enter")
        expect(page.locator("#panel")).to_contain_text(reason)


@pytest.mark.parametrize("width", [360, 390])
def test_narrow_page_fits_and_has_readable_labels(open_report, gene_result, special_names_result, width):
    for result, fragment in ((gene_result, ""), (gene_result, "#name=TF3"), (special_names_result, "")):
        page = open_report(result, fragment)
        page.set_viewport_size({"width": width, "height": 740})
        page.locator(f"#drawing svg[width='{page.evaluate('viewport.offsetWidth')}']").wait_for()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        heights = page.evaluate(
            "[...document.querySelectorAll('svg text')].map((t) => t.getBoundingClientRect().height)"
        )
        assert min(heights) >= 12


def test_swipe_over_drawing_scrolls_page(open_report, gene_result, context):
    page = open_report(gene_result, "#threshold=0.97")
    session, start = context.new_cdp_session(page), page.evaluate("scrollY")
    session.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    for event, heights in (("touchStart", [500]), *(("touchMove", [y]) for y in (450, 350, 250)), ("touchEnd", [])):
        session.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": [{"x": 600, "y": y} for y in heights]})
    expect(page.locator("#network-heading")).not_to_be_in_viewport()
    assert page.evaluate("scrollY") > start + 100


def test_table_sorts_and_drawing_saves(open_report, small_result):
    page = open_report(small_result)
    page.click("#edges-table th >> text=effect")
    assert get_column(page, "effect") == ["0.60", "0.30", "-0.40"]
    page.click("#edges-table th >> text=effect")
    assert get_column(page, "effect") == ["-0.40", "0.30", "0.60"]
    page.click("#edges-table th >> text=target")
    assert get_column(page, "target") == ["B", "C", "C"]
    assert download_bytes(page, "#save-png").startswith(b"\x89PNG")
    assert download_bytes(page, "#save-svg").count(b'class="edge"') == 3


def test_screen_effects_and_curves_follow_the_chosen_gene(open_report, small_result):
    effects = pd.DataFrame({"perturbation": list("AAADA"), "target": list("BCEBA"), "low": -3.0, "high": 3.0})
    effects = effects.assign(log2_fold_change=[-1.0, 2.0, 0.1, 0.5, -2.5], qvalue=[1e-9, 0.01, 0.2, 0.01, 1e-9])
    perturbations = pd.DataFrame({"perturbation": ["A", "D"], "affected_genes": [2, 1], "effective": True, "rows": 50})
    curve = pd.DataFrame({"source": "A", "target": "C", "value": [0.0, 1, 2], "effect": [1.0, -1, 1]})
    tables = {"perturbation_effects": effects, "perturbations": perturbations}
    tables["edge_curves"] = curve.assign(standard_error=0.0)
    guides = pd.DataFrame({"guide": ["Ag1", "Ag2"], "perturbation": "A", "rows": 25, "pooled": [True, False]})
    tables["guides"] = guides.assign(effective=guides["pooled"])
    page = open_report(replace(small_result, tables={**small_result.tables, **tables}), "#name=A")
    assert page.get_attribute("#panel .curve .line", "d") == "M0,0 50,100 100,0h0"
    assert page.locator("#perturbations .heatmap tbody td").all_text_contents() == ["2.0", "-1.0", "", "0.5"]
    assert download_table(page, "guides")[["guide", "pooled"]].to_numpy().tolist() == [["Ag2", False], ["Ag1", True]]
    page.click("#panel >> text=changes 2 other genes")
    downloaded = download_table(page, "effects")[["target", "log2_fold_change", "edge_probability"]]
    assert downloaded.to_numpy().tolist() == [["C", 2.0, 0.8], ["B", -1.0, 0.99]]


def test_single_graph_empty_lagged_and_released_runs_render(open_report, make_result, lagged_result):
    page = open_report(make_result([("a", "b", 0.5, 0.5, 0.0, None)], method="pc"))
    assert get_drawn_edges(page) == ["a b undirected"]
    assert page.locator("#threshold").is_hidden()
    wait_for_status(open_report(make_result([], list("ab")), "#threshold=x&name=a&edges_page=9"), "0 edges of a")
    assert open_report(make_result([("a", "b", 0.2, 0.0, 0.2, 0.5)])).input_value("#threshold") == "0.2"
    page = open_report(lagged_result)
    assert sorted(get_drawn_edges(page)) == ["x x arrow", "x y arrow", "y x bar"]
    assert get_column(page, "lag") == ["1"] * 3
    for directory in sorted(RELEASED_RUNS.iterdir()):
        result = bnscale.load(directory)
        assert len(get_drawn_edges(open_report(result))) == len(result.links())


def test_log_scales_curves_and_interactions_are_distinguished(open_report, make_result):
    pairs = [("age", "crp"), ("bmi", "risk"), ("time", "level"), ("dose", "response"), ("sex", "response"), ("a", "b")]
    curves = pd.DataFrame({"source": ["bmi"] * 3 + ["time"] * 3, "target": ["risk"] * 3 + ["level"] * 3})
    curves = curves.assign(value=[0.0, 1, 2] * 2, effect=[1.0, -1, 0.8, 1, 0, -0.1], standard_error=0.1)
    products = pd.DataFrame({"source": ["sex"], "target": ["response"], "modifier": ["dose"]})
    tables = {"edge_curves": curves, "interactions": products}
    result = make_result([(*pair, 0.9, 0.0, 0.9, -0.4) for pair in pairs], tables=tables)
    result.nodes["log_scale"] = result.nodes["name"] == "crp"
    result.edges["nonlinear"] = result.edges["source"] != "a"
    expected = ["negative, log scale", "curved", "negative, curved", "interaction", "interaction", "negative"]
    assert get_column(open_report(result), "type") == expected

    # A CPDAG may list an undirected edge in the reverse of its curve's direction.
    page = open_report(make_result([("risk", "bmi", 0.5, 0.5, 0.0, None)], method="search", tables=tables))
    assert get_column(page, "type") == ["undirected, curved"]
    assert page.locator("#model .curve b").all_text_contents() == ["bmi → risk"]


def test_choosing_a_variable_clears_name_filters(open_report, small_result):
    page = open_report(small_result, "#target=B")
    page.click("#regulators .name >> text=D")
    wait_for_status(page, "1 edge of D.")


def test_status_and_panel_describe_weak_and_lagged_edges(open_report, make_result, lagged_result):
    wait_for_status(open_report(make_result([("a", "b", 0.2, 0.0, 0.2, 0.5)])), "1 edge. All are improbable")
    panel = open_report(lagged_result, "#name=x").text_content("#panel")
    assert "2 children" in panel
    assert "settings" not in panel

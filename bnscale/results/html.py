"""Rendering report.html, a self-contained page that makes no network requests."""

from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment, FunctionLoader, StrictUndefined, Template
from markupsafe import Markup

from bnscale.results import findings
from bnscale.results.charts import build_convergence_charts
from bnscale.results.edge_forms import EDGE_FORMS, classify_edge_forms
from bnscale.results.links import DEFAULT_THRESHOLD, SIGN_COLORS, RunRecord, Tables, build_link_table
from bnscale.results.report import figures, glossary, inputs, model
from bnscale.results.report.config import build_rerun_instructions, shorten_location
from bnscale.results.report.embedding import build_page_data, get_prior_weights

_LIBRARIES = ("d3-quadtree", "d3-dispatch", "d3-timer", "d3-force")
# The scripts share one scope, and each uses only those before it.
_SCRIPTS = (
    *("data", "view", "selection", "export", "table", "edge_tables", "screen_tables", "geometry", "layout"),
    *("gene_layout", "drawing", "panel", "pointer", "search", "main"),
)
_MAX_TABLE_ROWS, _MAX_TOP_LINKS = 15, 6


def render_page(tables: Tables, run: RunRecord) -> str:
    """Return the report of the run with `tables` and the record `run`.

    User-supplied text is either escaped by the template or embedded as JSON that the scripts display as text.
    """
    links = build_link_table(tables)
    probable_links = links[links["adjacency"] >= DEFAULT_THRESHOLD] if "adjacency" in links else links
    forms = [EDGE_FORMS[index] for index in np.unique(classify_edge_forms(tables, links))]
    path = run["config"]["data"]["path"]
    groups = tables["parent_groups"].nlargest(_MAX_TABLE_ROWS, "probability") if "parent_groups" in tables else None
    return _load_template().render(
        title=shorten_location(path).rpartition("/")[2] if path else "a table in memory",
        run=run,
        tables=tables,
        noun=findings.get_variable_noun(run),
        sign_labels=findings.get_sign_labels(run),
        is_screen=findings.is_screen(run),
        has_signs=(links["interaction"] != "unsigned").any(),
        outlined_forms=[form for form in ("curved", "interaction") if form in forms],
        overview=findings.describe_network(tables, run, probable_links),
        facts=inputs.list_key_facts(tables, run),
        reliability=findings.assess_reliability(tables, run),
        top_links=probable_links.head(_MAX_TOP_LINKS).to_dict("records") if "edges" in tables else [],
        is_in_prior=~np.isnan(get_prior_weights(tables, probable_links)) if "in_prior" in links else None,
        groups=[] if groups is None else groups.to_dict("records"),
        effect_heatmap=figures.build_effect_heatmap(tables),
        activity_heatmap=figures.build_activity_heatmap(tables),
        model=model.summarize_model(tables, run),
        curves=figures.build_curve_charts(tables, links),
        charts=[figures.scale_convergence_chart(chart) for chart in build_convergence_charts(tables, run)],
        unsettled=tables["unsettled"].head(_MAX_TABLE_ROWS).to_dict("records") if "unsettled" in tables else [],
        kind_counts=inputs.count_variable_kinds(tables),
        excluded=inputs.group_excluded_names(tables, run),
        rerun=build_rerun_instructions(run["config"]),
        terms=glossary.list_terms(tables, run, forms),
        page_data=build_page_data(tables, run, links),
    )


def _read_asset(name: str) -> str:
    return files("bnscale.results").joinpath(f"assets/{name}").read_text(encoding="utf-8")


@cache
def _load_template() -> Template:
    loader = FunctionLoader(lambda name: _read_asset(f"templates/{name}"))
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(number=_format_number, link_terms=glossary.link_terms)
    environment.globals.update(
        colors=SIGN_COLORS,
        style=Markup(_read_asset("page.css")),
        libraries=[Markup(_read_asset(f"vendor/{name}.min.js")) for name in _LIBRARIES],
        licenses={name: _read_asset(f"vendor/{name}.LICENSE") for name in _LIBRARIES},
        script=Markup("\n".join(_read_asset(f"scripts/{name}.js") for name in _SCRIPTS)),
    )
    return environment.get_template("page.html")


def _format_number(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.3g}"

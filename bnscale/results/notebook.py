"""The HTML that a notebook shows for a run. It has no scripts, which untrusted notebooks would not run."""

from html import escape
from pathlib import Path

from bnscale.results.findings import assess_reliability
from bnscale.results.links import RunRecord, Tables
from bnscale.results.text import describe_run, select_top_edges


def render_summary_html(tables: Tables, run: RunRecord, location: Path | str | None) -> str:
    """Return the model, top edges, convergence, preprocessing and `tables` of `run`, which is saved in `location`."""
    reliability = assess_reliability(tables, run)
    caption, top_edges = select_top_edges(tables, run)
    parts = [
        f"<p><b>bnscale.Result</b><br>{_join_lines(describe_run(tables, run).splitlines())}</p>",
        f"<p>{escape(caption)}</p>",
        top_edges.to_html(index=False, border=0) if len(top_edges) else "",
        f"<p><b>{escape(reliability.heading)}</b><br>{_join_lines([*reliability.verdict, *reliability.caveats])}</p>",
        _render_details("Preprocessing", run["preparation"]),
        _render_details("Tables", [f'result.table("{name}"): {len(tables[name]):,} rows' for name in sorted(tables)]),
        f"<p>Results are in {escape(str(location))}</p>" if location else "",
    ]
    # The classes keep MathJax from typesetting names that contain dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _join_lines(lines: list[str]) -> str:
    return "<br>".join(map(escape, lines))


def _render_details(heading: str, lines: list[str]) -> str:
    return f"<details><summary>{heading}</summary>{_join_lines(lines)}</details>" if lines else ""

"""The plain-text summary of a run."""

from pathlib import Path

import pandas as pd

from bnscale.results.findings import describe_verdict, has_regression_importance, is_screen
from bnscale.results.links import DEFAULT_THRESHOLD, RunRecord, Tables, build_link_table, get_key_columns

DECIMAL_COUNT, IMPORTANCE_DIGIT_COUNT = 2, 3  # the report displays the same digits
_MAX_LISTED_EDGES = 10


def format_summary(tables: Tables, run: RunRecord, location: Path | str | None) -> str:
    """Return the summary of the run with `tables` and record `run`, which is saved in `location`."""
    caption, top_edges = select_top_edges(tables, run)
    listing = f"{caption}\n{top_edges.to_string(index=False)}".lstrip("\n") if len(top_edges) else caption
    paragraphs = [describe_run(tables, run), listing, describe_verdict(tables, run)]
    return "\n\n".join([*paragraphs, f"Results are in {location}"] if location else paragraphs)


def describe_run(tables: Tables, run: RunRecord) -> str:
    """State the method, the data's size, the model and the graph's size of the run with `tables` and record `run`."""
    if is_screen(run):
        effects = tables["perturbations"]["affected_genes"]
        graph = (
            f"{len(effects):,} perturbations have {effects.sum():,} effects on other genes with a q-value below 0.05."
        )
    elif "best_dag" in tables:
        graph = f"The best DAG has {len(tables['best_dag']):,} edges and log score {run['best_log_score']:,.2f}."
    else:
        cpdag = tables["cpdag"]
        graph = f"The CPDAG has {len(cpdag):,} edges, {cpdag['directed'].sum():,} of them directed."
    return (
        f"{run['method']} with {run['score']} on {run['rows']:,} rows of {run['variables']:,} variables, "
        f"in {sum(run['seconds'].values()):.1f} s.\n{_describe_model(run)}{graph}"
    )


def _describe_model(run: RunRecord) -> str:
    if not (model := run.get("model")):  # version 0.1.0 recorded none
        return ""
    pair_count, factor_count, evidence = model["nonlinear_pairs"], model["hidden_factors"], model["evidence"]
    parts = [model["type"]]
    if (screened_count := evidence.get("screened_nonlinear_pairs")) is not None:
        candidates = f"{screened_count:,} candidate edge{'s' * (screened_count != 1)}"
        parts.append(f"{pair_count:,} non-linear pair{'s' * (pair_count != 1)} ({candidates})")
    if count := model.get("log_scale_variables"):
        parts.append(f"{count:,} on a log scale (log-likelihood gain {evidence['log_scale_gain_per_row']:.2f} per row)")
    if count := model.get("interactions"):
        parts.append(f"{count:,} interaction{'s' * (count > 1)}")
    if factor_count:
        gains = evidence["factor_bic_gains"]
        reason = f" (BIC gain {gains[factor_count - 1]:,.0f})" if gains else ""
        parts.append(f"{factor_count} hidden factor{'s' * (factor_count > 1)}{reason}")
    if inflation := evidence.get("inflation"):
        parts.append(f"evidence divided by {inflation:.3g} for lack of fit")
    if excluded_count := evidence.get("outlier_rows", 0) + evidence.get("duplicate_rows", 0):
        parts.append(f"{excluded_count:,} of the rows excluded as outliers or copies")
    return f"Model: {', '.join(parts)}.\n"


def select_top_edges(tables: Tables, run: RunRecord) -> tuple[str, pd.DataFrame]:
    """Return a caption and the most important edges in `tables`, with formatted numbers, for the record `run`."""
    if "edges" not in tables:
        top = tables["cpdag"].head(_MAX_LISTED_EDGES)
        return "" if len(top) else "No edges.", top
    links = build_link_table(tables)
    if links.empty:
        return "No pair of variables has an adjacency probability of 0.01 or more.", links
    formats = dict.fromkeys(["probability", "adjacency", "compelled", "effect"], f"{{:.{DECIMAL_COUNT}f}}")
    formats |= {"importance": f"{{:.{IMPORTANCE_DIGIT_COUNT}g}}"} if has_regression_importance(run) else {}
    top = links[[*get_key_columns(links), *formats]].head(_MAX_LISTED_EDGES).dropna(axis=1, how="all")
    top = top.assign(**{name: top[name].map(formats[name].format, "ignore") for name in formats if name in top})
    top = top.fillna("")
    pair_count = (links["adjacency"] >= DEFAULT_THRESHOLD).sum()
    subject = "1 pair has" if pair_count == 1 else f"{pair_count:,} pairs have"
    return f"{subject} an adjacency probability of {DEFAULT_THRESHOLD} or more. The most important edges:", top

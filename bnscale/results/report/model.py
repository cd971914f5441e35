"""The report's account of the local model and of its fit."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bnscale.results.links import RunRecord, Tables
from bnscale.results.report.glossary import describe_method, describe_score

_MODEL_TYPES = {
    "linear-gaussian": "Each variable is a linear regression on its parents, with Gaussian noise.",
    "multinomial": "Each variable has a table of probabilities for each combination of its parents' states.",
    "conditional-gaussian": "A continuous variable has a linear regression for each state of its discrete parents.",
    "additive": "Each variable is a regression on a sum of terms, one for each parent: a line, a curve or level means.",
    "multinomial-additive": "As additive, with probability tables among the discrete variables.",
}
_LISTED_LOADINGS = 6
_MAX_FIT_BARS = 12


class Choice(NamedTuple):
    label: str
    value: str
    explanation: str


@dataclass(frozen=True)
class ModelSummary:
    choices: list[Choice]
    factors: list[list[tuple[str, float]]]  # the largest loadings of each hidden factor
    fitted_count: int  # of the variables with parents
    median_r_squared: float | None
    best_fits: list[tuple[str, float]]


def summarize_model(tables: Tables, run: RunRecord) -> ModelSummary:
    """Describe the model of the run with `tables` and the record `run`."""
    choices = [
        *_list_model_choices(tables, run),
        Choice("Score", run["score"], describe_score(run)),
        Choice("Method", run["method"], describe_method(run)),
    ]
    factors = []
    for _, rows in tables["factor_loadings"].groupby("factor") if "factor_loadings" in tables else ():
        top = rows.iloc[np.argsort(-rows["loading"].abs().to_numpy(), kind="stable")[:_LISTED_LOADINGS]]
        factors.append(list(zip(top["name"], top["loading"], strict=True)))
    nodes = tables["nodes"].reindex(columns=["name", "parents", "r_squared"]).set_index("name")
    fits = nodes.loc[nodes["parents"] > 0, "r_squared"].dropna().sort_values(ascending=False, kind="stable")
    median = fits.median() if len(fits) else None
    return ModelSummary(choices, factors, len(fits), median, list(fits.head(_MAX_FIT_BARS).items()))


def _format_product(row: Any) -> str:
    source = f"{row['source']} (t-{row['lag']})" if row.get("lag") else row["source"]
    return f"{source} × {row['modifier']} → {row['target']}"


def _list_model_choices(tables: Tables, run: RunRecord) -> list[Choice]:
    if not (model := run.get("model")):  # a screen and version 0.1.0 have none
        return []
    choices, evidence = [Choice("Model", model["type"], _MODEL_TYPES.get(model["type"], ""))], model["evidence"]
    if (screened_count := evidence.get("screened_nonlinear_pairs")) is not None:
        text = f"Edges that passed the screen for non-linearity: {screened_count:,}."
        text += " A pair keeps its curve only if that fits better than a line." * (screened_count > 0)
        choices.append(Choice("Curved pairs", f"{model['nonlinear_pairs']:,}", text))
    count, gains = model["hidden_factors"], evidence.get("factor_bic_gains")
    if count or gains:
        text = "Unmeasured causes of many variables. The edges are conditional on them." if count else ""
        if gains:
            listed = ", ".join(f"{gain:+,.0f} for {size}" for size, gain in enumerate(gains, 1))
            text += f" BIC gain by number of factors: {listed}."
            if max(gains[count:], default=0) > max([0, *gains[:count]]):
                text += " A factor must also affect many variables and leave a sparser graph."
        choices.append(Choice("Hidden factors", str(count), text.strip()))
    nodes = tables["nodes"].reindex(columns=["name", "ordinal", "log_scale"])
    products = tables["interactions"].to_dict("records") if "interactions" in tables else []
    lists = {
        ("Ordinal", "Modeled by their numeric values"): nodes["name"][nodes["ordinal"].eq(True)].tolist(),
        ("Log scale", "Modeled by their logarithms"): nodes["name"][nodes["log_scale"].eq(True)].tolist(),
        ("Interactions", "Products of two parents"): list(map(_format_product, products)),
    }
    for (label, explanation), names in lists.items():
        if names:
            listed = ", ".join(names[:20]) + ", …" * (len(names) > 20)
            choices.append(Choice(label, f"{len(names):,}", f"{explanation}: {listed}."))
    if inflation := evidence.get("inflation"):
        text = "No sparse graph fits this table closely, so the evidence of its rows is divided by this factor."
        choices.append(Choice("Lack of fit", f"{inflation:.3g}", text))
    return choices

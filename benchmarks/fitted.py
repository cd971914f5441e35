"""The accuracy of fitted networks: predictions of a binary outcome, and the coverage of credible intervals.

python -m benchmarks.fitted [outcomes] [learned_outcomes] [coverage]
"""

import sys

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.common import print_table, use_one_core
from bnscale import learn
from bnscale.models import Discrete, Gaussian, Logistic, Network, Term, fit, predict, query, simulate

STROKE = Network(
    [
        Discrete("smoker", ["no", "yes"], [0.7, 0.3]),
        Gaussian("pressure", [120, 130], 100, factors=["smoker"]),
        Logistic("stroke", ["no", "yes"], -1.0, [Term("pressure", 0.8, 120, 10), Term("smoker", [0, 0.7])]),
    ]
)
STROKE_QUESTIONS = [
    ("stroke", "yes", {"do": {"pressure": 135}}),
    ("smoker", "yes", {"given": {"pressure": 135, "stroke": "yes"}}),
    ("pressure", "mean", {"do": {"smoker": "yes"}}),
    ("stroke", "yes", {"given": {"pressure": 110, "smoker": "no"}}),
]
GRADE = Network([Gaussian("dose"), Logistic("grade", "0123", [0.5, 0.3, -0.5], [Term("dose", 1.0)], [0, 1, 2, 3])])
GRADE_QUESTIONS = [("grade", state, {"given": {"dose": dose}}) for state in "03" for dose in (-1, 1)]
CHAIN = Network(
    [
        Discrete("a", "01", [0.5, 0.5]),
        Discrete("b", "01", [[0.7, 0.3], [0.3, 0.7]], ["a"]),
        Discrete("c", "01", [[0.8, 0.2], [0.4, 0.6]], ["b"]),
    ]
)
CHAIN_QUESTIONS = [("b", "1", {}), *((name, "1", {"do": {"a": state}}) for name, state in ("b0", "b1", "c1"))]
FACTOR = Network(
    [
        Gaussian("factor"),
        *(Gaussian(name, weights={"factor": 1.0}) for name in "pqrx"),
        Gaussian("y", weights={"factor": 0.8, "x": 0.5}),
    ],
    hidden=["factor"],
)
FACTOR_QUESTIONS = [("y", key, {kind: {"x": 2}}) for key in ("mean", "sd") for kind in ("do", "given")]


def load_outcome_tables():
    fair, anes96 = sm.datasets.fair.load_pandas().data, sm.datasets.anes96.load_pandas().data
    cancer = load_breast_cancer(as_frame=True)
    yield "fair", fair.drop(columns="affairs"), fair["affairs"] > 0
    yield "anes96", anes96.drop(columns="vote"), anes96["vote"] > 0
    yield "breast cancer", cancer.data, cancer.target > 0


def compute_metrics(outcome, risks):
    """A calibration slope of 1 is ideal; a smaller one means overconfidence."""
    risks = np.clip(risks, 1e-12, 1 - 1e-12)
    slope = LogisticRegression(C=1e9).fit(np.log(risks / (1 - risks))[:, None], outcome).coef_.item()
    return {"AUC": roc_auc_score(outcome, risks), "log loss": log_loss(outcome, risks), "calibration slope": slope}


def predict_by_regression(features, outcome, training, testing):
    peer = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    return peer.fit(features.iloc[training], outcome.iloc[training]).predict_proba(features.iloc[testing])[:, 1]


def evaluate_outcomes():
    """Cross-validate a DAG in which every other column is a parent of the outcome, in 5 folds."""
    for name, features, outcome in load_outcome_tables():
        edges = [(column, "outcome") for column in features]
        is_coded = (features.nunique() <= 32) & (features % 1 == 0).all()
        types = {
            "bnscale, codes continuous": dict.fromkeys(features, "continuous"),
            "bnscale, codes discrete": is_coded.map({True: "discrete", False: "continuous"}).to_dict(),
        }
        risks = pd.DataFrame(np.nan, features.index, [*types, "logistic regression"])
        for training, testing in StratifiedKFold(5, shuffle=True, random_state=1).split(features, outcome):
            for index, kinds in enumerate(types.values()):
                network = fit(edges, features.assign(outcome=outcome).iloc[training], data={"types": kinds})
                risks.iloc[testing, index] = predict(network, features.iloc[testing], "outcome")["outcome=True"]
            risks.iloc[testing, -1] = predict_by_regression(features, outcome, training, testing)
        for model, values in risks.items():
            yield {"table": name, "model": model} | compute_metrics(outcome, values.to_numpy())


def evaluate_learned_outcomes():
    """Learn the graph in each of 5 folds, without and with the outcome in a last tier.

    Only the best DAG is fitted, so `search` replaces the default sampler, which takes ten times as long.
    """
    for name, features, outcome in load_outcome_tables():
        settings = {"no tiers": {}, "outcome last": {"knowledge": {"tiers": [list(features), ["outcome"]]}}}
        risks = pd.DataFrame(np.nan, features.index, [*settings, "logistic regression"])
        for training, testing in StratifiedKFold(5, shuffle=True, random_state=1).split(features, outcome):
            for index, keywords in enumerate(settings.values()):
                result = learn(features.assign(outcome=outcome).iloc[training], method={"name": "search"}, **keywords)
                network = fit(result, draws=False)
                risks.iloc[testing, index] = predict(network, features.iloc[testing], "outcome")["outcome=True"]
            risks.iloc[testing, -1] = predict_by_regression(features, outcome, training, testing)
        for model, values in risks.items():
            yield {"table": name, "model": model} | compute_metrics(outcome, values.to_numpy())


def mask_at_random(rows, rng):
    return rows.mask(rng.random(rows.shape) < 0.25)


def mask_by_parent(rows, rng):
    return rows.assign(b=rows["b"].mask((rows["a"] == "1") & (rng.random(len(rows)) < 0.7)))


COVERAGE_CASES = {
    "logistic": (STROKE, STROKE_QUESTIONS, 400, None),
    "logistic, small": (STROKE, STROKE_QUESTIONS, 30, None),
    "ordinal, small": (GRADE, GRADE_QUESTIONS, 30, None),
    "logistic, 25% missing": (STROKE, STROKE_QUESTIONS, 100, mask_at_random),
    "tables, missing by a parent": (CHAIN, CHAIN_QUESTIONS, 300, mask_by_parent),
    "hidden factor": (FACTOR, FACTOR_QUESTIONS, 300, None),
}


def evaluate_coverage(cases=COVERAGE_CASES, table_count=50, **settings):
    """Report how often a 95% interval contains the true answer, for four questions of each simulated table."""
    for case in cases:
        truth, questions, row_count, mask_values = COVERAGE_CASES[case]
        answers = [query(truth, name, **options)[name][key] for name, key, options in questions]
        is_covered = np.zeros((table_count, len(questions)), bool)
        for seed in range(table_count):
            rows = simulate(truth, row_count, seed).to_pandas()
            network = fit(truth, mask_values(rows, np.random.default_rng(seed)) if mask_values else rows, **settings)
            for index, (name, key, options) in enumerate(questions):
                low, high = query(network, name, level=0.95, draws=100, seed=seed, **options).intervals[name][key]
                is_covered[seed, index] = low <= answers[index] <= high
        yield {"case": case, "rows": row_count, "coverage": is_covered.mean(), "lowest": is_covered.mean(axis=0).min()}


PARTS = {"outcomes": evaluate_outcomes, "learned_outcomes": evaluate_learned_outcomes, "coverage": evaluate_coverage}

if __name__ == "__main__":
    with use_one_core():
        for part in sys.argv[1:] or PARTS:
            print(f"\n{part}")
            print_table(list(PARTS[part]()))

"""Accident risk scoring on applicants simulated from the insurance network.

    python jobs/risk_scoring.py insurance.bif.gz

The network is by Binder, Koller, Russell and Kanazawa (1997), and is in the bnlearn repository.
"""

from functools import cache

import click
import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import bnscale

# The variables that an insurer can observe before writing a policy.
QUESTIONS = [
    "Age", "GoodStudent", "SeniorTrain", "DrivHist", "SocioEcon", "HomeBase", "OtherCar",
    "MakeModel", "VehicleYear", "CarValue", "Mileage", "Antilock", "Airbag", "AntiTheft",
]  # fmt: skip


def simulate_applicants(network, row_count, seed):
    rows = bnscale.simulate(network, row_count, seed).to_pandas()
    return rows[QUESTIONS], (rows["Accident"] != "None").rename("accident")


def add_one_hot_encoder(classifier):
    return make_pipeline(OneHotEncoder(handle_unknown="ignore", sparse_output=False), classifier)


def compute_metrics(accidents, risks):
    return {"AUC": roc_auc_score(accidents, risks), "log loss": log_loss(accidents, risks)}


def compare_classifiers(classifiers, network, answers, accidents):
    """Evaluate `classifiers` on complete `answers`, and with 30% of the answers missing."""
    masked_answers = answers.mask(np.random.default_rng(1).random(answers.shape) < 0.3)
    table = {}
    for label, forms in (("all answers", answers), ("30% blank", masked_answers)):
        risks = {name: classifier.predict_proba(forms)[:, 1] for name, classifier in classifiers.items()}
        risks["the true network"] = 1 - bnscale.predict(network, forms, "Accident")["Accident=None"]
        table[label] = pd.DataFrame(
            {name: compute_metrics(accidents, predictions) for name, predictions in risks.items()}
        ).T
    return pd.concat(table, axis=1)


def evaluate_questionnaire(network, answers, accidents):
    """Evaluate asking the most informative question each time, until its information gain is below a threshold."""
    inference = bnscale.Inference(network)

    @cache
    def evaluate_evidence(given):
        risk = inference.marginals("accident", dict(given))["accident"]["True"]
        question, bits = next(iter(inference.next_questions("accident", dict(given)).items()), (None, -1.0))
        return risk, question, bits

    def run_questionnaire(applicant, min_bits):
        given = ()
        while True:
            risk, question, bits = evaluate_evidence(given)
            if bits < min_bits:
                return risk, len(given)
            given += ((question, applicant[question]),)

    table = {}
    for min_bits in (0.0, 0.001, 0.003, 0.01):
        risks, question_counts = zip(
            *(run_questionnaire(form, min_bits) for form in answers.to_dict("records")), strict=True
        )
        table[f"stop below {min_bits:g} bits"] = {"questions": np.mean(question_counts)} | compute_metrics(
            accidents, risks
        )
    return pd.DataFrame(table).T


@click.command(help=__doc__)
@click.argument("path", metavar="INSURANCE.bif", type=click.Path(exists=True))
@click.option("--rows", default=10_000, show_default=True, help="Row count of the training set and of the test set.")
def main(path, rows):
    network = bnscale.read_network(path)
    training, testing = simulate_applicants(network, rows, seed=1), simulate_applicants(network, rows, seed=2)
    classifiers = {
        "naive Bayes": bnscale.NaiveBayes(),
        "tree-augmented": bnscale.TreeAugmented(),
        "discriminant analysis": add_one_hot_encoder(LinearDiscriminantAnalysis()),
        "logistic regression": add_one_hot_encoder(LogisticRegression(max_iter=1000)),
        "decision tree": add_one_hot_encoder(DecisionTreeClassifier(min_samples_leaf=100, random_state=1)),
    }
    for classifier in classifiers.values():
        classifier.fit(*training)
    print(compare_classifiers(classifiers, network, *testing).round(3), end="\n\n")
    print(evaluate_questionnaire(classifiers["tree-augmented"].network_, *testing).round(3))


if __name__ == "__main__":
    main()

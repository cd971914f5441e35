import networkx as nx
import numpy as np
import pytest
from scipy.stats import norm
from sklearn.datasets import load_iris
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import CategoricalNB
from sklearn.utils.estimator_checks import check_estimator

from bnscale.exceptions import InputError
from bnscale.models import Discrete, Gaussian, NaiveBayes, Network, TreeAugmented, random_network, simulate


@pytest.fixture
def discrete_data():
    rows = simulate(random_network(9, 4, levels=3, seed=2), 3000).to_pandas().astype(int)
    return rows.drop(columns="X1"), rows["X1"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("classifier", [NaiveBayes(), TreeAugmented()])
def test_scikit_learn_conventions(classifier):
    check_estimator(classifier)


def test_naive_bayes_matches_scikit_learn(discrete_data):
    features, labels = discrete_data
    prior = (np.bincount(labels) + 3) / (len(labels) + 9)
    expected = CategoricalNB(alpha=1, class_prior=prior).fit(features, labels).predict_proba(features)
    assert NaiveBayes(ess=9).fit(features, labels).predict_proba(features) == pytest.approx(expected)


def test_continuous_features_are_normal_in_each_class():
    features, labels = load_iris(return_X_y=True)
    class_rows = [features[labels == label] for label in range(3)]
    densities = np.array([norm(rows.mean(0), rows.std(0, ddof=1)).pdf(features).prod(1) for rows in class_rows]).T
    probabilities = NaiveBayes().fit(features, labels).predict_proba(features)
    assert probabilities == pytest.approx(densities / densities.sum(1, keepdims=True))
    assert cross_val_score(TreeAugmented(), features, labels, cv=3).mean() > 0.94


def test_the_tree_is_the_maximum_spanning_tree(discrete_data):
    features, labels = discrete_data
    graph = nx.complete_graph(features.columns)
    for first, second, edge in graph.edges(data=True):
        groups = features.groupby(labels)
        edge["weight"] = sum(len(group) * mutual_info_score(group[first], group[second]) for _, group in groups)
    actual = {frozenset(edge) for edge in TreeAugmented().fit(features, labels).network_.edges if "X1" not in edge}
    assert actual == set(map(frozenset, nx.maximum_spanning_tree(graph).edges))


def test_a_mixed_tree_is_recovered_with_missing_values():
    truth = Network(
        [
            Discrete("y", "ab", [0.5, 0.5]),
            Discrete("d", "ab", [[0.7, 0.3], [0.4, 0.6]], ["y"]),
            Gaussian("u", [[0, 2], [2, 0]], factors=["y", "d"]),
            Gaussian("v", weights={"u": [1, -1]}, factors=["y"]),
        ]
    )
    rows = simulate(truth, 2000).to_pandas()
    features = rows[["v", "u", "d"]].mask(np.random.default_rng(0).random((2000, 3)) < 0.1)
    tree, naive = (kind().fit(features, rows["y"]) for kind in (TreeAugmented, NaiveBayes))
    assert set(tree.network_.edges) == set(truth.edges)
    assert tree.score(features, rows["y"]) > naive.score(features, rows["y"]) + 0.03


def test_a_new_state_counts_as_missing(discrete_data):
    features, labels = discrete_data
    classifier = TreeAugmented().fit(features, labels)
    new, missing = (classifier.predict_proba(features[:1].assign(X2=value)) for value in (7, np.nan))
    assert new == pytest.approx(missing)


def test_invalid_input_is_rejected(discrete_data):
    features, labels = discrete_data
    with pytest.raises(InputError, match="no class"):
        NaiveBayes().fit(features, labels.mask(labels == 0))
    with pytest.raises(InputError, match="'X99'"):
        NaiveBayes(types={"X99": "discrete"}).fit(features, labels)
    with pytest.raises(InputError, match="ess above 0"):
        NaiveBayes(ess=0).fit([[0, 0], [1, 1]], [0, 1]).predict([[0, 1]])

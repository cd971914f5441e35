"""Prior networks: reading them, the evidence that they give, and their effect on the tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import bnscale
from bnscale import InputError, models
from bnscale.config.knowledge import KnowledgeSettings
from bnscale.grn.gene_factors import GeneFactorStatistic
from bnscale.grn.prior_features import build_prior_features
from bnscale.grn.prior_model import fit_prior_model
from bnscale.grn.prior_network import read_prior_network

PAIR = ["source", "target"]
GENES = ["A", "B", "C", "D", "E"]


def read_prior(value, **settings):
    return read_prior_network(KnowledgeSettings(prior_network=value, **settings), GENES)


def compute_factors(values, batch_count=1):
    z_scores = ((values - values[:10].mean(axis=0)) / values.std(axis=0)).astype(np.float32)
    statistic = GeneFactorStatistic(values.shape[1], len(values))
    return statistic.finalize(statistic.chunk(np.array_split(z_scores, batch_count)))


def build_features(values, prior):
    importance, regulator_genes = sparse.csr_array(prior.shape, dtype=np.float32), np.arange(prior.shape[1])
    prior = sparse.csr_array(prior.astype(np.float32))
    return build_prior_features(compute_factors(values), len(values), prior, importance, regulator_genes)


def test_unmeasured_genes_are_skipped_and_counted():
    rows = ["AB", "AB", "AA", "AZ", "BC", "HA", "HB", "HC", "KD"]
    prior = read_prior(pd.DataFrame(map(list, rows), columns=PAIR))
    assert prior.regulators == ["A", "B", "H"]
    assert prior.weights.toarray().T.tolist() == [[0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [1, 1, 1, 0, 0]]
    assert list(prior.counts.values()) == [9, 5, 1, 1, 1]


@pytest.mark.parametrize(("regulators", "expected"), [(["A"], "AH"), (["A", "Z"], "A"), (["B", "H"], "BH")])
def test_regulator_list_restricts_the_sources(regulators, expected):
    table = pd.DataFrame(map(list, ["AB", "AC", "BC", "HA", "HB", "HC"]), columns=PAIR)
    assert read_prior(table, regulators=regulators).regulators == list(expected)


@pytest.mark.parametrize(
    "text",
    [
        "source,target,weight\nA,B,1\nA,C,-1\nA,D,0\n",
        "Target;TF;mor\r\nC;A;-1,0\r\nB;A;1,0\r\n",
        "A\tB\tActivation\t123\nA\tC\tRepression\t456\n",
        "source\ttarget\tis_stimulation\tis_inhibition\nA\tB\tTrue\tTrue\nA\tC\tFalse\tTrue\n",
    ],
)
def test_file_layouts_give_the_same_prior(tmp_path, text):
    (path := tmp_path / "prior.txt").write_bytes(text.encode())
    table = pd.DataFrame({"source": "A", "target": ["B", "C"], "weight": [1, -1]})
    table.to_parquet(tmp_path / "prior.parquet")
    assert len({read_prior(value).compute_digest() for value in (path, table, tmp_path / "prior.parquet")}) == 1


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"source": "a", "target": ["b", "c"]}, "letter case"),
        ({"source": "A", "target": ["Y", "Z"]}, "Only 0 of the 2 targets"),
        ({"source": "A", "gene": ["B", "C"]}, "needs the columns"),
        ({"source": ["A", None], "target": ["B", "C"]}, "edge 2 has no source"),
        ({"source": "A", "target": ["B", "C"], "weight": ["1", "high"]}, "edge 2 has the weight 'high'"),
        ({"source": [], "target": []}, "has no edges"),
    ],
)
def test_invalid_prior_is_rejected(columns, message):
    with pytest.raises(InputError, match=message):
        read_prior(pd.DataFrame(columns))


@pytest.mark.parametrize("shape", [(40, 300), (500, 30)])
def test_gene_factors_reproduce_the_correlations(shape):
    values = np.random.default_rng(0).normal(size=shape).cumsum(axis=1) % 5
    factors = compute_factors(values, batch_count=3)
    np.testing.assert_allclose(factors @ factors.T, np.corrcoef(values.T), atol=1e-3)


def test_own_prior_row_reaches_no_feature():
    rng = np.random.default_rng(0)
    values, prior = rng.normal(size=(60, 50)), rng.random((50, 6)) < 0.3
    prior[17] = [1, 0, 0, 0, 1, 0]
    changed = prior.copy()
    changed[17] = ~prior[17]
    first, second = (build_features(values, table).compute_features(np.arange(50))[0] for table in (prior, changed))
    np.testing.assert_allclose(first[:, 17], second[:, 17], atol=1e-5)
    assert not np.allclose(first[:, 18], second[:, 18], atol=1e-2)


@pytest.mark.parametrize("regulator_count", [1, 2, 10])
def test_trust_separates_true_from_shuffled_priors(regulator_count):
    rng = np.random.default_rng(regulator_count)
    truth = rng.integers(regulator_count + 2, size=200)[:, None] == np.arange(regulator_count)
    values = rng.normal(size=(80, regulator_count)) @ truth.T + rng.normal(size=(80, 200))
    priors = truth, rng.permutation(truth), rng.permuted(truth, axis=0)
    assert [fit_prior_model(build_features(values, prior), rng).trust for prior in priors] == [1, 0, 0]
    assert fit_prior_model(build_features(rng.normal(size=values.shape), truth), rng).trust == 0


def test_false_fraction_is_estimated():
    rng = np.random.default_rng(0)
    truth = rng.integers(20, size=400)[:, None] == np.arange(20)
    values = rng.normal(size=(80, 20)) @ truth.T + rng.normal(size=(80, 400))
    prior = truth | (rng.random(truth.shape) < 0.08)
    expected = 1 - truth.sum() / prior.sum()
    assert fit_prior_model(build_features(values, prior), rng).false_fraction == pytest.approx(expected, abs=0.1)


def test_flat_and_unmeasured_regulators_get_their_unknown_targets(study, plain_result, prior_result):
    unknown = study.truth.drop(study.prior.index).query("source in ['FLAT', 'HIDDEN']")
    found = unknown.merge(prior_result.edges, on=PAIR)
    assert len(found) == len(unknown)
    assert (found["probability"] > 0.5).mean() > 0.9
    assert (np.sign(found["effect"]) == found["weight"]).all()
    assert not (unknown.merge(plain_result.edges, on=PAIR)["probability"] > 0.5).any()
    assert len(prior_result.edges.head(len(study.truth)).merge(study.truth, on=PAIR)) >= 0.95 * len(study.truth)


def test_tables_stay_consistent(study, prior_result, client, tmp_path):
    edges = prior_result.edges.set_index(PAIR)
    assert set(edges.index[edges["in_prior"]]) == set(study.prior.set_index(PAIR).index)
    reverse = edges["probability"].reindex(edges.index.swaplevel(), fill_value=0.0).to_numpy()
    np.testing.assert_allclose(edges["adjacency"], edges["probability"] + reverse, atol=1e-9)
    assert (edges["compelled"] <= edges["probability"]).all()
    assert prior_result.nodes.set_index("name").loc["HIDDEN", "kind"] == "unmeasured"
    assert "FLAT" in set(prior_result.consensus["source"])
    assert "HIDDEN" not in set(prior_result.to_pyscenic()["TF"])
    assert "HIDDEN" in prior_result.to_html()
    assert prior_result.export(tmp_path / "network.graphml") > 0
    assert len(models.fit(prior_result, study.frame).nodes) == study.frame.shape[1]


def test_a_weak_effect_does_not_change_the_sign_of_a_prior_link(prior_result):
    edges = prior_result.edges.assign(effect=-1e-4)
    links = replace(prior_result, tables={**prior_result.tables, "edges": edges}).links().merge(prior_result.regulons)
    activating = links[links["in_prior"] & (links["weight"] > 0)]
    assert set(activating["interaction"]) == {"activation"}
    assert (links["interaction"][~links["in_prior"]] == "repression").all()


def test_shuffled_prior_changes_nothing(study, learn_genes, plain_result, caplog):
    caplog.set_level("WARNING", "bnscale")
    targets = np.random.default_rng(0).permutation(study.prior["target"].to_numpy())
    edges = learn_genes(study.frame, study.prior.assign(target=targets)).edges
    pd.testing.assert_frame_equal(edges[list(plain_result.edges)], plain_result.edges, check_dtype=False)
    assert "does not support knowledge.prior_network" in caplog.text


def test_constraints_override_the_prior(study, learn_genes):
    knowledge = {"forbidden": [["FLAT", "FLAT_2"]], "required": [["OTHER", "NOISE_0"]], "roots": ["HIDDEN_2"]}
    frame = study.frame.assign(FLAT_4=1.0, VISIBLE=0.0)
    probability = learn_genes(frame, study.prior, knowledge).edges.set_index(PAIR)["probability"]
    for pair in [("FLAT", "FLAT_2"), ("HIDDEN", "HIDDEN_2"), ("FLAT", "FLAT_4")]:
        assert probability.get(pair, 0.0) == 0
    assert probability["OTHER", "NOISE_0"] == pytest.approx(1.0)
    assert probability["VISIBLE", "VISIBLE_2"] > 0.5


def test_prior_applies_at_lag_one(study, learn_genes):
    frame = study.frame.assign(time=np.arange(len(study.frame)))
    result = learn_genes(frame, study.prior, annotations={"time": "time", "lags": 2})
    assert set(result.edges.query("source == 'HIDDEN'")["lag"]) == {1}
    assert not result.regulons.duplicated(PAIR).any()


def test_rerun_is_identified_by_the_prior(study, learn_genes, prior_result):
    path = prior_result.run["config"]["data"]["path"]
    assert learn_genes(path, study.prior[::-1], out=prior_result.folder).run == prior_result.run
    for prior in (None, study.prior[1:]):
        with pytest.raises(InputError, match="differs in the knowledge"):
            learn_genes(path, prior, out=prior_result.folder)


def test_lists_skip_unmeasured_genes(study, client, caplog):
    caplog.set_level("WARNING", "bnscale")
    frame, settings = study.frame[["VISIBLE", "VISIBLE_1", "NOISE_0"]], {"method": {"name": "exact"}}
    priors = pd.DataFrame({"source": "VISIBLE", "target": ["NOISE_0", "ABSENT"], "probability": 0.999})
    result = bnscale.learn(frame, regulators=["VISIBLE", "HIDDEN"], knowledge={"edge_priors": priors}, **settings)
    assert result.edges.set_index(PAIR)["probability"]["VISIBLE", "NOISE_0"] > 0.9
    assert "1 of 2 knowledge.regulators" in caplog.text
    assert "1 of 2 knowledge.edge_priors" in caplog.text
    with pytest.raises(InputError, match="'ABSENT', not among"):
        bnscale.learn(frame, knowledge={"edge_priors": priors.assign(probability=1.0)}, **settings)

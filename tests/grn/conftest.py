import pytest

import bnscale
from tests.grn.simulation import simulate_study


@pytest.fixture(scope="session")
def study():
    return simulate_study(0)


@pytest.fixture(scope="session")
def new_study():
    return simulate_study(1)


@pytest.fixture(scope="session")
def learn_genes(_session_client):
    def learn(data, prior=None, knowledge=None, **settings):
        knowledge = {"regulators": ["VISIBLE", "FLAT", "OTHER"], "prior_network": prior} | (knowledge or {})
        with _session_client.as_current():
            return bnscale.learn(data, preset="expression", knowledge=knowledge, method={"max_steps": 8}, **settings)

    return learn


@pytest.fixture(scope="session")
def plain_result(study, learn_genes):
    return learn_genes(study.frame)


@pytest.fixture(scope="session")
def prior_result(study, learn_genes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("prior")
    study.frame.to_parquet(directory / "data.parquet")
    learn_genes(directory / "data.parquet", study.prior, out=directory / "run")
    return bnscale.load(directory / "run")

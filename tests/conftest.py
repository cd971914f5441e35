import logging
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import bnscale
from bnscale.parallel.connect import start_embedded_client
from tests.support import make_discrete_frame, make_gaussian_frame

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The directory of the evaluation data, which is not part of the repository."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("requires the evaluation data in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def _session_client():
    with start_embedded_client(2) as client:
        yield client


@pytest.fixture
def client(_session_client):
    """Makes jobs share one running cluster instead of starting one each."""
    with _session_client.as_current():
        yield _session_client


@pytest.fixture(autouse=True)
def _reset_logger():
    """The CLI replaces the logger's handlers, which would hide the records of later tests from caplog."""
    log = logging.getLogger("bnscale")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def config_paths(tmp_path_factory):
    """A config file for each method, with data in several files and a checkpoint at every opportunity."""
    directory = tmp_path_factory.mktemp("inputs")
    frames = {"continuous": make_gaussian_frame(14, 600, 1, 0.25), "discrete": make_discrete_frame(10, 600, 2)}
    for name, frame in frames.items():
        (directory / name).mkdir()
        for part in range(3):
            frame[200 * part : 200 * (part + 1)].to_parquet(directory / name / f"part-{part}.parquet", index=False)
    jobs = {"mcmc": ("continuous", 600), "bagged": ("continuous", 36), "search": ("discrete", 5)}
    for method, (data, max_steps) in jobs.items():
        (directory / f"{method}.yaml").write_text(
            f"data: {{path: {data}}}\n"
            f"method: {{name: {method}, max_steps: {max_steps}, tolerance: 0.01}}\n"
            "cluster: {workers: 1, checkpoint_seconds: 0}\n"
        )
    return {method: directory / f"{method}.yaml" for method in jobs}


@pytest.fixture(scope="session")
def get_baseline(config_paths, tmp_path_factory):
    """Returns the result of a method's config from an uninterrupted local run without checkpoints."""

    @cache
    def run_method(method):
        directory = tmp_path_factory.mktemp(method)
        bnscale.run(config_paths[method], out=directory, cluster={"checkpoint_seconds": 1e9})
        return bnscale.load(directory)

    return run_method

import pytest

import bnscale
from bnscale.config.loader import make_config, read_config
from bnscale.config.method import METHODS
from bnscale.learners.registry import get_learner
from tests.processes import assert_same_tables
from tests.support import make_gaussian_frame


def test_a_preset_equals_its_expanded_settings(client):
    frame = make_gaussian_frame(6, 80)
    result = bnscale.learn(frame, preset="expression", regulators=["x0", "x1"])
    assert_same_tables(bnscale.learn(frame, **(result.run["config"] | {"preset": None})), result)


@pytest.mark.parametrize(("name", "expected"), [("auto", "bagged"), ("mcmc", "mcmc")])
def test_a_preset_replaces_auto_but_no_explicit_value(name, expected):
    assert make_config({"preset": "expression", "method.name": name}).method.name == expected


@pytest.mark.parametrize("name", METHODS)
def test_every_registered_method_has_a_learner(name):
    assert callable(get_learner(name).run)


def test_a_config_file_may_mix_dotted_and_nested_keys(tmp_path):
    (path := tmp_path / "job.yaml").write_text("data.path: t.parquet\nmethod.name: search\nmethod: {chains: 3}\n")
    config = read_config(path, {})
    assert (config.data.path, config.method.name, config.method.chains) == (str(tmp_path / "t.parquet"), "search", 3)

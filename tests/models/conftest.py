import gzip
from functools import cache

import numpy as np
import pytest
from click.testing import CliRunner

from bnscale.cli.main import main
from bnscale.models import Discrete, Gaussian, Network, random_network, read_network


@pytest.fixture
def family_out():
    """Charniak (1991), "Bayesian networks without tears"."""

    def make_node(name, probability, parents=()):
        return Discrete(name, ["yes", "no"], np.stack([probability, 1 - np.array(probability)], axis=-1), parents)

    return Network(
        [
            make_node("out", 0.15),
            make_node("bowel", 0.01),
            make_node("light", [0.6, 0.05], ["out"]),
            make_node("dog", [[0.99, 0.90], [0.97, 0.3]], ["out", "bowel"]),
            make_node("bark", [0.7, 0.01], ["dog"]),
        ]
    )


@pytest.fixture
def mixed_network():
    return Network(
        [
            Discrete("soil", ["clay", "sand"], [0.3, 0.7]),
            Discrete("crop", ["oat", "rye", "pea"], [[0.5, 0.3, 0.2], [0.2, 0.2, 0.6]], ["soil"]),
            Gaussian("rain", 3.0, 1.0),
            Gaussian("water", [1.0, -1.0], [0.5, 1.5], {"rain": [1.0, 0.4]}, ["soil"]),
            Gaussian("harvest", [0.0, 2.0, 4.0], 0.8, {"water": 0.7, "rain": -0.3}, ["crop"]),
        ]
    )


@pytest.fixture
def make_small_network():
    """A function from a seed to a network of seven variables with one to four states and some zero probabilities."""

    def make_network(seed):
        rng, parents = np.random.default_rng(seed), random_network(7, 3, seed=seed).parents
        sizes = {name: rng.choice([1, 2, 2, 3, 3, 4]) for name in parents}
        nodes = []
        for name, parent_names in parents.items():
            table = rng.dirichlet(np.ones(sizes[name]), [sizes[parent] for parent in parent_names])
            table[table < 0.1] = 0
            nodes.append(Discrete(name, "abcd"[: sizes[name]], table / table.sum(-1, keepdims=True), parent_names))
        return Network(nodes)

    return make_network


@pytest.fixture
def compute_full_joint():
    """A function that returns the joint table of a discrete network, with an axis for each variable."""

    def multiply_tables(network, excluded=()):
        names = list(network.nodes)
        operands = []
        for name, node in network.nodes.items():
            table = np.ones(node.table.shape) if name in excluded else node.table
            operands += [table, [names.index(member) for member in node.family]]
        return np.einsum(*operands, range(len(names)))

    return multiply_tables


@pytest.fixture(scope="session")
def load_standard_network(shared):
    return cache(lambda name: read_network(next((shared / "networks").glob(f"{name}.*"))))


@pytest.fixture
def load_in_pyagrum(shared, tmp_path):
    def load_network(name):
        path = tmp_path / f"{name}.bif"
        path.write_bytes(gzip.decompress((shared / "networks" / f"{name}.bif.gz").read_bytes()))
        return pytest.importorskip("pyagrum").loadBN(str(path))

    return load_network


@pytest.fixture
def run_command(tmp_path, monkeypatch, client):
    """A function that runs a command line in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def invoke_command(line, status=0):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    return invoke_command


@pytest.fixture
def logged_warnings(monkeypatch):
    """The warnings that bnscale logs."""
    messages = []
    monkeypatch.setattr("bnscale._utils.progress.log.warning", lambda text, *values: messages.append(text % values))
    return messages

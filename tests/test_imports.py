"""Commands and functions do not import slow libraries that they do not use."""

import subprocess
import sys

import pytest

import bnscale
from tests.support import make_gaussian_frame

PROGRAM = """
import sys, bnscale
from bnscale.cli.main import main
def run_command(line):
    assert not main(line.split(), standalone_mode=False)
{}
print(*sys.modules)
"""


@pytest.mark.parametrize(
    ("code", "used", "unused"),
    [
        ("run_command('--help')", "click", "numpy pydantic logging json"),
        ("run_command('graph blanket network.bif X1')", "numpy", "numba pandas pyarrow dask"),
        ("run_command('query network.bif X1')", "numba", "pandas pyarrow dask rich"),
        ("run_command('report run')", "jinja2", "numba scipy dask pydantic"),
        ("run_command('relations run x0')", "numba", "dask networkx"),
        ("bnscale.compare(bnscale.load('run'), 'run')", "pandas", "numba dask pydantic"),
    ],
)
def test_unused_libraries_are_not_imported(client, tmp_path, code, used, unused):
    bnscale.learn(make_gaussian_frame(3, 50), out=tmp_path / "run")
    bnscale.write_network(bnscale.random_network(3, levels=2), tmp_path / "network.bif")
    program = f"import os; os.chdir({str(tmp_path)!r}); {PROGRAM.format(code).lstrip()}"
    output = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout
    imported = set(output.splitlines()[-1].split())
    assert used in imported
    assert imported.intersection(unused.split()) == set()

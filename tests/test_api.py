"""The public names, the signature of `learn`, and what scripts and notebooks display."""

import ast
import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from jupyter_client.manager import KernelManager

import bnscale
import bnscale.models
from bnscale.config.base import Section
from bnscale.config.loader import Config
from tests.support import make_gaussian_frame

LEARN_CALL = 'bnscale.learn("table.parquet", regulators=["x0", "x1"], cluster={"workers": 1})'
DECISION = "100 rows of 3 variables, all continuous"


@pytest.fixture
def table_directory(tmp_path, monkeypatch):
    make_gaussian_frame(3, 100).to_parquet(tmp_path / "table.parquet")
    monkeypatch.setenv("PYTHONPATH", str(Path(bnscale.__file__).parents[1]))
    monkeypatch.chdir(tmp_path)


def run_python(program):
    return subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True)


def test_dir_and_type_checkers_see_every_public_name():
    block = next(
        node
        for node in ast.parse(inspect.getsource(bnscale)).body
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    )
    declared = {
        alias.name: getattr(import_module(node.module), alias.name) for node in block.body for alias in node.names
    }
    assert declared == {name: getattr(bnscale, name) for name in bnscale.__all__}
    assert {name for name in dir(bnscale) if not name.startswith("_")} == set(declared) > set(bnscale.models.__all__)


def test_help_and_star_import_work_without_scikit_learn():
    program = "import sys; sys.modules['sklearn'] = None; import bnscale; from bnscale import *; help(bnscale)"
    assert "cross_validate(" in run_python(program).stdout


def test_learn_has_the_settings_of_the_schema_in_its_signature_and_docstring():
    parameters = inspect.signature(bnscale.learn).parameters
    entries = dict(re.findall(r"^    (\w+): (.*(?:\n        .*)*)", inspect.getdoc(bnscale.learn), re.MULTILINE))
    assert list(entries) == list(parameters)[1:]
    for name, default in Config():
        if isinstance(default, Section):
            documented = re.findall(r"`(\w+)=(.*?)`", entries[name])
            assert {key: ast.literal_eval(value) for key, value in documented} == default.model_dump()
        else:
            assert parameters["out" if name == "output" else name].default == default


def test_learn_passes_every_section_and_dotted_keys(client):
    settings = {
        "data": {"repeats": "number"},
        "annotations": {"intervention_kind": "soft"},
        "prepare": {"max_missing": 0.9},
        "model": {"score": "bic"},
        "knowledge": {"roots": ["x0"]},
        "method": {"name": "search"},
        "summary": {"similarity": 0.8},
        "cluster": {"checkpoint_seconds": 5},
    }
    config = bnscale.learn(make_gaussian_frame(3, 50), seed=7, **settings, **{"method.chains": 2}).run["config"]
    assert {name: {key: config[name][key] for key in keys} for name, keys in settings.items()} == settings
    assert (config["seed"], config["method"]["chains"]) == (7, 2)
    with pytest.raises(bnscale.InputError, match=r"Did you mean 'method.chains'"):
        bnscale.learn(make_gaussian_frame(3, 50), chains=2)


def test_a_script_with_basic_config_logs_only_bnscale(table_directory):
    setup = "import logging, bnscale; logging.basicConfig(level=logging.INFO)"
    output = run_python(f"{setup}; {LEARN_CALL}; print(logging.getLogger('distributed').level)")
    assert DECISION in output.stderr
    assert all(line.startswith("INFO:bnscale:") for line in output.stderr.splitlines())
    assert output.stdout.strip() == "20"  # Dask's own default is restored


@pytest.fixture
def run_cell(table_directory, tmp_path):
    """Returns the stream text and the HTML outputs of a cell in a Jupyter kernel."""
    manager = KernelManager(transport="ipc", ip="kernel", connection_file=str(tmp_path / "kernel.json"))
    manager.start_kernel()
    kernel = manager.blocking_client()

    def run_code(code):
        messages = []
        reply = kernel.execute_interactive(code, output_hook=messages.append, timeout=600)["content"]
        assert reply["status"] == "ok", reply
        contents = [message["content"] for message in messages]
        text = "".join(content.get("text", "") for content in contents)
        return text, [content["data"]["text/html"] for content in contents if "data" in content]

    try:
        kernel.start_channels()
        kernel.wait_for_ready(120)
        yield run_code
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_notebook_shows_decisions_progress_and_the_result(run_cell):
    for setup in ("import logging, bnscale", "logging.basicConfig()"):
        text, (*bars, result) = run_cell(f"{setup}\n{LEARN_CALL}")
        assert text.count(DECISION) == 1
        assert "distributed" not in text
        assert bars[0] == "<progress></progress> start"
        assert re.fullmatch(r'<progress value="1.000"></progress> start .*, summary [\d.]+ s', bars[-1])
        assert "<table" in result
    assert run_cell(f"logging.getLogger('bnscale').setLevel('WARNING')\nresult = {LEARN_CALL}") == ("", [])

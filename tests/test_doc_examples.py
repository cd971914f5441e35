"""Runs the documentation's code blocks in order on small simulated inputs. Cluster commands are only parsed."""

import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import anndata
import numpy as np
import pytest
from click.testing import CliRunner
from distributed.cli import dask_scheduler, dask_worker
from matplotlib import pyplot
from ruamel.yaml import YAML

import bnscale
from bnscale.cli.main import main
from bnscale.config.loader import make_config, parse_assignments
from bnscale.models.formats.json import parse_json
from tests.support import make_gaussian_frame

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GENES = ["STAT1", "PKC", "PKA", "IRF1", "GBP1", "TAP1"]

# Bash expands each line, and these stubs record its arguments. No other program is on the PATH.
SHELL_STUBS = r"""
set -eu
exec 3>&1 1>&2
PATH= HOME=$PWD
record() { printf '%s\t' "$@" >&3; echo >&3; }
bnscale() { record bnscale "$@"; [ "$1" != submit ] || echo name-of-job; }
dask() { record dask "$@"; }
make() { record make "$@"; }
pip() { :; }  # .ci/installed tests the installation
"""


@cache
def read_code_blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def run_shell(script):
    lines = subprocess.run(["bash", "-c", SHELL_STUBS + script], stdout=subprocess.PIPE, text=True, check=True)
    assert lines.stdout
    for line in lines.stdout.splitlines():
        program, *arguments = line.split("\t")[:-1]
        {"bnscale": run_bnscale, "dask": parse_dask, "make": run_make}[program](*arguments)


def run_bnscale(name, *arguments):
    if name in ("submit", "status", "cancel") or any("cluster.address" in word for word in arguments):
        options = main.get_command(None, name).make_context(name, list(arguments)).params
        make_config(parse_assignments(options.get("assignments", ())))
    else:
        result = CliRunner().invoke(main, [name, *arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output


def parse_dask(name, *arguments):
    {"scheduler": dask_scheduler, "worker": dask_worker}[name].main.make_context(name, list(arguments))


def run_make(target):
    """Run the lines of the recipe of `target` that call bnscale."""
    make_commands = subprocess.check_output(["make", "--dry-run", target], cwd=ROOT, text=True)
    for line in re.findall(r"^\.venv/bin/(bnscale .*)", make_commands, flags=re.MULTILINE):
        run_shell(line)


def write_inputs(page):
    """Write the files that `page` refers to, and return the Python variables that it assumes."""
    frame = make_gaussian_frame(len(GENES), 120).set_axis(GENES, axis=1).rename(index="sample{}".format)
    adata = anndata.AnnData(frame)
    adata.write_h5ad("cells.h5ad")
    frame.to_csv("expression.tsv", sep="\t")
    Path("tfs.txt").write_text("\n".join(GENES[:3]))
    for name in ("table", "data"):
        frame.to_parquet(f"{name}.parquet", index=False)
    patients = (frame[GENES[:3]] > 0).map({True: "yes", False: "no"}.get)
    patients.columns = ["smoke", "lung", "xray"]
    patients.to_parquet("patients.parquet", index=False)
    patients.drop(columns="lung").assign(id=np.arange(120)).to_parquet("new_patients.parquet", index=False)
    Path("job.yaml").write_text("data: {path: table.parquet}\noutput: job\n")
    shutil.copytree(ROOT / "configs", "configs")
    names = {"frame": frame.rename(columns={GENES[0]: "age"}), "adata": adata}
    if page.name == "reports.md":  # this page assumes finished runs
        names["result"] = bnscale.learn(frame, out="results", method={"name": "mcmc"})
        bnscale.learn(frame[:60], out="control")
        bnscale.learn(frame[60:], out="treated")
    if page.name == "screens.md":
        rng, genes = np.random.default_rng(0), [*GENES, *(f"GENE{index}" for index in range(20))]
        targets = rng.choice([*GENES[:5], "NT"], 600)
        counts = rng.poisson(np.where(targets[:, None] == genes, 1, 8)).astype(np.float32)
        obs = {"guide": np.char.add(targets, "_g1"), "lane": rng.choice(["a", "b"], 600)}
        anndata.AnnData(counts, obs, {"var_names": genes}).write_h5ad("screen.h5ad")
        bnscale.learn("screen.h5ad", preset="expression", out="screen", annotations={"interventions": "guide"})
    return names


def run_code_blocks(page, names):
    """Run the blocks of `page` in the working directory, with the Python variables `names`, and return those."""
    pyplot.switch_backend("agg")
    languages = {
        "sh": run_shell,
        "python": lambda code: exec(code, names),
        "yaml": lambda text: make_config(YAML(typ="safe").load(text)),
        "json": parse_json,
        "text": str,
    }
    for language, code in read_code_blocks(page):
        assert language in languages, f"name the block's language: {code}"
        languages[language](code)
    pyplot.close("all")
    return names


@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page)], ids=lambda page: page.name)
def test_code_blocks_run(page, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_code_blocks(page, write_inputs(page))


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("docs/tutorials/*.md"))], ids=lambda page: page.name)
def test_inline_commands_and_their_options_exist(page):
    for words in map(str.split, re.findall(r"`bnscale ([^`\n]+)`", page.read_text())):
        command = main
        while hasattr(command, "get_command") and words and not words[0].startswith("-"):
            command = command.get_command(None, name := words.pop(0))
            assert command, name
        known = {"--help", *(option for parameter in command.params for option in parameter.opts)}
        assert set(re.findall(r"--[\w-]+", " ".join(words))) <= known

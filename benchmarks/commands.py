"""Time every CLI command and its Python equivalent as whole processes, on a tiny input and on a large one.

python -m benchmarks.commands [start] [tiny] [large]
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from statistics import median
from typing import NamedTuple

from distributed import LocalCluster

import bnscale
from benchmarks.common import print_table

IMPORT_LIBRARIES = "import click, distributed, numba, pandas, pyarrow.parquet, pydantic, scipy.special"
IMPORT_ALL_MODULES = (
    "import bnscale, pkgutil\n"
    "for module in pkgutil.walk_packages(bnscale.__path__, 'bnscale.'):\n"
    "    if '__main__' not in module.name: __import__(module.name)"
)
# (variable count, row count) of the continuous table and of the discrete table, and the settings of `learn`.
SIZES = {
    "tiny": ((8, 200), (8, 200), {}),
    "large": ((1200, 1500), (250, 200_000), {"method.name": "bagged", "method.max_steps": 4}),
}
# The table and the preset that select each method.
TINY_RUNS = {
    "exact": ("table.parquet", None),
    "mcmc": ("discrete.parquet", None),
    "bagged": ("table.parquet", "expression"),
}
NETWORK = "b.read_network('network.json')"
# Each command with its Python equivalent, ordered so that its inputs exist when it runs.
COMMANDS = {
    "convert table.csv converted.parquet": None,
    "init table.csv": None,
    "plan genes.yaml": None,
    "learn table.parquet --out a {assignments}": "b.learn('table.parquet', out='a2', **{settings})",
    "run genes.yaml --out genes": "b.run('genes.yaml', out='b')",
    "report genes": "b.load('genes').to_html()",
    "export genes --out a.graphml": "b.load('genes').export('b.graphml')",
    "export genes --out a.tsv --format pyscenic": "b.load('genes').to_pyscenic()",
    "compare a genes": "b.compare('a', 'genes')",
    "relations genes X1 X2": "b.load('genes').relations(['X1', 'X2'])",
    "evaluate a table.truth.tsv": None,
    "simulate network.json --rows {rows} --out a.parquet": f"b.simulate({NETWORK}, {{rows}})",
    "fit a.truth.tsv a.parquet --out fitted.json": "b.fit('a.truth.tsv', 'a.parquet')",
    "predict network.json a.parquet X1 --out scores": f"b.predict({NETWORK}, 'a.parquet', 'X1')",
    "query network.json --given X2=0": f"b.query({NETWORK}, given=dict(X2=0))",
    "graph separated network.json X1 X2": "b.d_separated('network.json', 'X1', 'X2')",
    "graph blanket a X1": "b.markov_blanket('a', 'X1')",
    "graph equivalent a.truth.tsv network.json": "b.equivalent('a.truth.tsv', 'network.json')",
}


class Timing(NamedTuple):
    cpu: float
    wall: float
    output: str

    @property
    def compiled(self) -> bool:
        return "compiling" in self.output


def make_cli_arguments(line: str) -> list[str]:
    return ["-c", "from bnscale.cli.main import main; main()", *shlex.split(line)]  # as the installed script does


def time_process(arguments: list[str], **environment: str) -> Timing:
    start_time, pipes = (time.perf_counter(), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True})
    with subprocess.Popen([sys.executable, *arguments], env=os.environ | environment, **pipes) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{shlex.join(arguments)}\n{output}")
    return Timing(usage.ru_utime + usage.ru_stime, time.perf_counter() - start_time, output)


def time_warm(arguments: list[str]) -> Timing:
    """Time a process. If it compiled kernels, move its outputs away and time it again."""
    existing_paths = set(Path().iterdir())
    if not (timing := time_process(arguments)).compiled:
        return timing
    backup_directory = tempfile.mkdtemp(dir="..")
    for path in set(Path().iterdir()) - existing_paths:
        path.rename(backup_directory / path)
    return time_process(arguments)


def write_inputs(size: str) -> None:
    (variable_count, row_count), (discrete_variable_count, _), settings = SIZES[size]
    network = bnscale.random_network(variable_count, seed=11)
    bnscale.simulate_to(network, "table.parquet", row_count)
    bnscale.simulate(network, row_count).to_pandas().to_csv("table.csv", index=False, float_format="%.5g")
    regulators = list(network.nodes)[: max(variable_count // 10, 4)]
    Path("genes.yaml").write_text(
        f"data.path: table.parquet\npreset: expression\nknowledge.regulators: {regulators}\n"
        + "".join(f"{key}: {value}\n" for key, value in settings.items())
    )
    bnscale.write_network(bnscale.random_network(discrete_variable_count, 2.5, 3, seed=11), "network.json")


def time_commands(size: str) -> None:
    write_inputs(size)
    _, (_, row_count), settings = SIZES[size]
    assignments = " ".join(f"--set {key}={value}" for key, value in settings.items())
    placeholders, table = {"rows": row_count, "settings": settings, "assignments": assignments}, []
    for line, code in COMMANDS.items():
        timing = time_warm(make_cli_arguments(line.format(**placeholders)))
        table.append({size: line.format(**placeholders | {"assignments": ""}), "CPU": timing.cpu, "wall": timing.wall})
        if code:
            timing = time_warm(["-c", f"import bnscale as b; {code.format(**placeholders)}"])
            table[-1] |= {"Python CPU": timing.cpu, "Python wall": timing.wall}
    print_table(table)


def time_service() -> None:
    """Time the commands whose cost does not depend on the data."""
    with LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0") as cluster:
        address_option = f"--address {cluster.scheduler_address}"
        timings = {"submit": time_process(make_cli_arguments(f"submit genes.yaml {address_option}"))}
        timings["cancel"] = time_process(make_cli_arguments(f"cancel {timings['submit'].output} {address_option}"))
        timings["status"] = time_process(make_cli_arguments(f"status {address_option}"))
    timings["certificates"] = time_process(make_cli_arguments("certificates tls"))
    print_table([{"command": name, "CPU": timing.cpu, "wall": timing.wall} for name, timing in timings.items()])


def time_interleaved(repeat_count: int, *processes: list[str], **environment: str) -> list[Timing]:
    """Return each process's median timing. Runs are interleaved, so that changes in load affect all equally."""
    rounds = [[time_process(arguments, **environment) for arguments in processes] for _ in range(repeat_count)]
    return [
        Timing(median(timing.cpu for timing in timings), median(timing.wall for timing in timings), timings[0].output)
        for timings in zip(*rounds, strict=True)
    ]


def time_startup() -> None:
    """Time cold and warm starts for each method: `mcmc` on a discrete table compiles far more than `exact`."""
    write_inputs("tiny")
    bnscale.simulate_to(bnscale.random_network(25, 2, 3), "discrete.parquet", 300)
    pairs = {("--help", "import click"): time_interleaved(21, make_cli_arguments("--help"), ["-c", "import click"])}
    for method, (table, preset) in TINY_RUNS.items():
        preset_option, cache_directory = f"--preset {preset}" if preset else "", os.path.abspath(method)
        learn_arguments = make_cli_arguments(f"learn {table} --out a --overwrite {preset_option}")
        python_arguments = [
            "-c",
            f"import bnscale; bnscale.learn({table!r}, out='a', overwrite=True, preset={preset!r})",
        ]
        first = time_process(learn_arguments, NUMBA_CACHE_DIR=cache_directory)
        assert first.compiled, "the first run must log that it compiles kernels"
        assert f"method {method}" in first.output
        warm, in_python, imports = time_interleaved(
            7, learn_arguments, python_arguments, ["-c", IMPORT_LIBRARIES], NUMBA_CACHE_DIR=cache_directory
        )
        pairs[f"tiny run, {method}", "import libraries"] = [warm, imports]
        pairs[f"in Python, {method}", "import libraries"] = [in_python, imports]
        pairs[f"first run, {method}", "tiny run"] = [first, warm]
    print_table(
        [
            {"process": name, "CPU": timing.cpu, "wall": timing.wall}
            | {"baseline": baseline_name, "baseline CPU": baseline.cpu, "baseline wall": baseline.wall}
            | {"CPU ratio": timing.cpu / baseline.cpu, "wall ratio": timing.wall / baseline.wall}
            for (name, baseline_name), (timing, baseline) in pairs.items()
        ]
    )
    time_service()


if __name__ == "__main__":
    os.environ |= {"PYTHONPATH": str(Path(bnscale.__file__).parents[1]), "PYTHONDONTWRITEBYTECODE": ""}
    time_process(["-c", IMPORT_ALL_MODULES])  # writes bytecode, as pip does on installing
    for part in sys.argv[1:] or ["start", *SIZES]:
        with tempfile.TemporaryDirectory() as directory, chdir(tempfile.mkdtemp(dir=directory)):
            time_startup() if part == "start" else time_commands(part)

import runpy
from pathlib import Path

from click.testing import CliRunner


def test_risk_scoring(shared, client):
    job = runpy.run_path(str(Path(__file__).parents[2] / "jobs" / "risk_scoring.py"))
    arguments = [str(shared / "networks" / "insurance.bif.gz"), "--rows", "200"]
    lines = CliRunner().invoke(job["main"], arguments, catch_exceptions=False).stdout.splitlines()
    assert float(next(line for line in lines if line.startswith("tree-augmented")).split()[1]) > 0.7
    questions = [float(line.split()[4]) for line in lines if line.startswith("stop below")]
    assert questions == sorted(questions, reverse=True)
    assert questions[-1] < questions[0] == 14

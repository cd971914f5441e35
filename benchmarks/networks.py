"""Inference, fitting, simulation and prediction compared with pyAgrum and pgmpy, in CPU seconds on one thread.

python -m benchmarks.networks [marginals] [fit] [simulate] [predict]
"""

import gzip
import logging
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pyagrum
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork, LinearGaussianBayesianNetwork
from pgmpy.readwrite import BIFReader
from pgmpy.sampling import BayesianModelSampling

from benchmarks.common import DATA_DIRECTORY, print_table, time_call, use_one_core
from bnscale.models import fit, predict, query, read_network, simulate

ROW_COUNT = 1_000_000
PREDICTION_ROW_COUNT = 100_000
PEER_PREDICTION_ROW_COUNT = 2000  # peers predict row by row, so their time is extrapolated from this count
EVIDENCE_SET_COUNT = 5


@cache
def load_networks(name):
    """Load the network `name` in bnscale, pyAgrum and pgmpy."""
    path = DATA_DIRECTORY / "networks" / f"{name}.bif.gz"
    with tempfile.TemporaryDirectory() as directory:
        bif_path = Path(directory, "network.bif")
        bif_path.write_bytes(gzip.decompress(path.read_bytes()))
        return read_network(path), pyagrum.loadBN(str(bif_path)), BIFReader(str(bif_path)).get_model()


def make_comparison_row(case, bnscale_seconds, **peers):
    return case | {"bnscale": bnscale_seconds, **peers, "speedup": min(peers.values()) / bnscale_seconds}


def run_lazy_propagation(network, given, names):
    engine = pyagrum.LazyPropagation(network)
    engine.setEvidence(given)
    engine.makeInference()
    return [engine.posterior(name) for name in names]


def time_marginals():
    """Time all marginals from the network alone, so the time includes building the junction tree."""
    for name in ("alarm", "hepar2", "andes", "pigs", "munin"):
        network, pyagrum_network, pgmpy_network = load_networks(name)
        rng, rows = np.random.default_rng(1), simulate(network, EVIDENCE_SET_COUNT).to_pylist()
        query(network)
        for count in (1, 5, len(network.nodes) // 3):
            seconds, max_error = np.zeros(2), 0.0
            for row in rows:
                given = {key: row[key] for key in rng.choice(list(row), count, replace=False).tolist()}
                marginals, bnscale_seconds = time_call(query, network, given=given)
                tables, peer_seconds = time_call(run_lazy_propagation, pyagrum_network, given, marginals)
                seconds += np.array([bnscale_seconds, peer_seconds]) / len(rows)
                for marginal, table in zip(marginals.values(), tables, strict=True):
                    max_error = max(max_error, abs(table.toarray() - list(marginal.values())).max())
            comparison = make_comparison_row({"network": name, "observed": count}, seconds[0], pyAgrum=seconds[1])
            if count == 5 and len(network.nodes) < 500:  # pgmpy needs a query for each variable
                engine = VariableElimination(pgmpy_network)
                comparison["pgmpy"] = sum(
                    time_call(engine.query, [key], given, show_progress=False)[1] for key in marginals
                )
            yield comparison | {"max error": max_error}


def fit_in_pyagrum(network, rows):
    learner = pyagrum.BNLearner(rows, network)
    learner.useBDeuPrior(1.0)
    return learner.learnParameters(network.dag())


def time_fit():
    """Time fitting from an in-memory DataFrame. bnscale receives only the edges, and discovers the states."""
    for name in ("alarm", "insurance", "ecoli70"):
        network = read_network(next((DATA_DIRECTORY / "networks").glob(f"{name}.*")))
        rows = simulate(network, ROW_COUNT).to_pandas()
        fit(network.edges, rows[:1000])
        model = (DiscreteBayesianNetwork if network.discrete else LinearGaussianBayesianNetwork)(network.edges)
        peers = {"pgmpy": time_call(model.fit, rows)[1]}
        if network.discrete:
            peers["pyAgrum"] = time_call(fit_in_pyagrum, load_networks(name)[1], rows)[1]
        yield make_comparison_row({"network": name}, time_call(fit, network.edges, rows)[1], **peers)


def time_simulate():
    """Time sampling into a DataFrame, except for pyAgrum, whose rows stay in its internal database."""
    for name in ("alarm", "insurance"):
        network, pyagrum_network, pgmpy_network = load_networks(name)
        simulate(network, 10)
        table, sampling_seconds = time_call(simulate, network, ROW_COUNT)
        yield make_comparison_row(
            {"network": name},
            sampling_seconds + time_call(table.to_pandas)[1],
            pyAgrum=time_call(pyagrum.BNDatabaseGenerator(pyagrum_network).drawSamples, ROW_COUNT)[1],
            pgmpy=time_call(BayesianModelSampling(pgmpy_network).forward_sample, ROW_COUNT, show_progress=False)[1],
        )


def predict_in_pyagrum(network, rows, target):
    engine = pyagrum.LazyPropagation(network)
    engine.addTarget(target)
    for given in rows:
        engine.setEvidence(given)
        engine.posterior(target)


def predict_in_pgmpy(network, rows, target):
    engine = VariableElimination(network)
    for given in rows:
        engine.query([target], given, show_progress=False)


def time_predict():
    for name, target in (("alarm", "HYPOVOLEMIA"), ("insurance", "Accident")):
        network, pyagrum_network, pgmpy_network = load_networks(name)
        for missing_fraction in (0.0, 0.2):
            rows = simulate(network, PREDICTION_ROW_COUNT).to_pandas().drop(columns=target)
            rows = rows.mask(np.random.default_rng(1).random(rows.shape) < missing_fraction)
            predict(network, rows[:100], target)
            peer_rows = [row.dropna().to_dict() for _, row in rows[:PEER_PREDICTION_ROW_COUNT].iterrows()]
            yield make_comparison_row(
                {"network": name, "missing": missing_fraction},
                time_call(predict, network, rows, target)[1],
                pyAgrum=time_call(predict_in_pyagrum, pyagrum_network, peer_rows, target)[1]
                * PREDICTION_ROW_COUNT
                / len(peer_rows),
                pgmpy=time_call(predict_in_pgmpy, pgmpy_network, peer_rows, target)[1]
                * PREDICTION_ROW_COUNT
                / len(peer_rows),
            )


PARTS = {"marginals": time_marginals, "fit": time_fit, "simulate": time_simulate, "predict": time_predict}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    pyagrum.setNumberOfThreads(1)
    with use_one_core():
        for part in sys.argv[1:] or PARTS:
            print(f"\n{part}")
            print_table(list(PARTS[part]()))

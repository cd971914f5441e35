"""Bayesian-network structure learning from large data. Start with `learn`; docs/api.md describes every name."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "Additive", "Discrete", "Effect", "Gaussian", "Inference", "InputError", "Logistic", "Marginals", "Network",
    "Result", "Term", "check_independences", "compare", "complete_table", "compute_log_likelihood",
    "credible_intervals", "cross_validate", "d_separated", "draw_networks", "effect", "equivalent", "fit", "learn",
    "load", "markov_blanket", "predict", "predict_to", "query", "random_network", "read_dag", "read_network", "run",
    "simulate", "simulate_to", "update", "write_network",
]  # fmt: skip
if find_spec("sklearn"):  # otherwise `help(bnscale)` and `from bnscale import *` would raise their InputError
    __all__ += ["NaiveBayes", "TreeAugmented"]
_MODULE_OF = {"InputError": "exceptions", "Result": "results.result", "compare": "results.comparison"}

if TYPE_CHECKING:
    from bnscale.api import cross_validate, effect, learn, load, run
    from bnscale.exceptions import InputError
    from bnscale.models.additive import Additive, Logistic, Term
    from bnscale.models.checking.independences import check_independences
    from bnscale.models.classifiers import NaiveBayes, TreeAugmented
    from bnscale.models.effects.report import Effect
    from bnscale.models.fitting.fit import fit, update
    from bnscale.models.formats.files import read_network, write_network
    from bnscale.models.inference.queries import Inference, Marginals, query
    from bnscale.models.intervals import credible_intervals
    from bnscale.models.maximum_entropy import complete_table
    from bnscale.models.network import Discrete, Gaussian, Network
    from bnscale.models.posterior import draw_networks
    from bnscale.models.prediction import compute_log_likelihood, predict, predict_to
    from bnscale.models.simulation import random_network, simulate, simulate_to
    from bnscale.models.structure import d_separated, equivalent, markov_blanket, read_dag
    from bnscale.results.comparison import compare
    from bnscale.results.result import Result
else:  # hidden from type checkers, which would otherwise accept any misspelled name

    def __getattr__(name: str) -> Any:
        # Imported on first use, so that `bnscale --help` does not wait for Numba and Dask.
        if name in (models := import_module("bnscale.models")).__all__:
            return getattr(models, name)
        if name in __all__:
            return getattr(import_module(f"bnscale.{_MODULE_OF.get(name, 'api')}"), name)
        raise AttributeError(f"module 'bnscale' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]

"""Parameterized networks: construction, fitting, simulation and inference."""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "network": ["Discrete", "Gaussian", "Network"],
    "additive": ["Additive", "Logistic", "Term"],
    "maximum_entropy": ["complete_table"],
    "posterior": ["draw_networks"],
    "classifiers": ["NaiveBayes", "TreeAugmented"],
    "fitting.fit": ["fit", "update"],
    "checking.independences": ["check_independences"],
    "effects.report": ["Effect"],
    "intervals": ["credible_intervals"],
    "prediction": ["compute_log_likelihood", "predict", "predict_to"],
    "structure": ["d_separated", "equivalent", "markov_blanket", "read_dag"],
    "formats.files": ["read_network", "write_network"],
    "inference.queries": ["Inference", "Marginals", "query"],
    "simulation": ["random_network", "simulate", "simulate_to"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a query does not import Dask.
    if name in _MODULE_OF:
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

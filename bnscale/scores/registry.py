"""Which local model and which score apply to a table."""

import numpy as np
from scipy.linalg import lapack

from bnscale._utils.arrays import BoolArray
from bnscale.config.model import ModelSettings
from bnscale.exceptions import InputError
from bnscale.scores.local_models.additive import AdditiveModel
from bnscale.scores.local_models.base import LocalModel
from bnscale.scores.local_models.discrete import DiscreteModel
from bnscale.scores.local_models.gaussian import GaussianModel
from bnscale.scores.local_models.mixed import ConditionalGaussianModel
from bnscale.stats.sufficient import SufficientStatistics

_MAX_RANK_CHECK_COLUMNS = 2000  # the check is cubic


def select_local_model(is_continuous: BoolArray, has_features: bool) -> type[LocalModel]:
    """Return the local model for variables of the types `is_continuous`, or for their features if `has_features`."""
    if has_features:
        return AdditiveModel
    return GaussianModel if is_continuous.all() else ConditionalGaussianModel if is_continuous.any() else DiscreteModel


def get_score_name(settings: ModelSettings, is_continuous: BoolArray) -> str:
    """Resolve `settings.score` for the types `is_continuous`. A named score of a mixed table pairs with BGe or BDeu."""
    score = settings.score
    if score in ("bic", "aic"):
        return score
    if score == "bge" and not is_continuous.any():
        raise InputError(
            "model.score bge needs continuous variables, but all are discrete. Use bdeu, or set data.types."
        )
    if score not in ("auto", "bge") and is_continuous.all():
        raise InputError(
            f"model.score {score} needs discrete variables, but all are continuous. Use bge, or set data.types."
        )
    if settings.may_adapt and is_continuous.any():
        return "bge"
    dirichlet = "bdeu" if score in ("auto", "bge") else score
    return "bge" if is_continuous.all() else f"bge+{dirichlet}" if is_continuous.any() else dirichlet


def find_collinear_variables(statistics: SufficientStatistics) -> list[int]:
    """Return the variables with a Gram column in `statistics` that is an exact linear function of other columns.

    BGe barely penalizes further parents of a variable without residual variance, so such a table needs BIC.
    """
    if not 1 < len(statistics.regressors) <= min(_MAX_RANK_CHECK_COLUMNS, statistics.row_count // 2):
        return []
    scatter = statistics.compute_gram().scatter[:, statistics.regressors]
    is_varying = scatter.diagonal() > 0
    norms = np.sqrt(np.where(is_varying, scatter.diagonal(), 1.0))
    _, pivots, rank, _ = lapack.dpstrf(scatter / norms / norms[:, None], tol=1e-10)
    columns = statistics.regressors[is_varying & np.isin(np.arange(len(is_varying)), pivots[rank:] - 1)]
    columns = columns[columns < statistics.column_offsets[-1]]  # two interactions may share a product
    return np.unique(statistics.column_offsets.searchsorted(columns, side="right") - 1).tolist()

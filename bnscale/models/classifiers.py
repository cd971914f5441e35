"""Naive Bayes and its tree-augmented form (Friedman et al. 1997) as scikit-learn classifiers."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from bnscale._utils.arrays import FloatArray
from bnscale.exceptions import InputError, format_install_hint, format_name_list
from bnscale.io.dataset import check_unique_names
from bnscale.io.levels import encode_shard, find_discrete_candidates, merge_levels
from bnscale.io.table_shard import TableShard
from bnscale.models.cpd import MAX_STATES
from bnscale.models.encoding import encode_rows, estimate_column_scales, to_arrow
from bnscale.models.feature_tree import find_chow_liu_tree
from bnscale.models.fitting.estimation import estimate_parameters, validate_ess
from bnscale.models.fitting.initialization import initialize_network
from bnscale.models.fitting.statistics import TrainingBatch, compute_expected_sums, compute_observed_sums
from bnscale.models.inference.exact import DEFAULT_MEMORY
from bnscale.models.inference.rowwise import predict_rows
from bnscale.models.network import Network
from bnscale.models.rows import EncodedRows

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ImportError as error:
    raise InputError(f"The classifiers need scikit-learn. {format_install_hint('classifiers')}") from error


class NaiveBayes(ClassifierMixin, BaseEstimator):
    """A classifier in which the class is each feature's only parent.

    Features may be discrete or continuous, as `types` says in the syntax of `data.types`, and may have missing values.
    A state unseen in training counts as missing. `ess` is the equivalent sample size of the Dirichlet prior. After
    `fit`, `network_` is a `Network` in which the class is the variable `target_`.
    """

    def __init__(self, ess: float = 5.0, types: str | Mapping[str, str] = "auto") -> None:
        self.ess = ess
        self.types = types

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the network to the features `X` and the class labels `y`."""
        validate_ess(self.ess)
        features, labels = self._validate_features(X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(features, labels)
        if pd.isna(labels).any():
            raise InputError("Input y contains NaN: some rows have no class label. Remove them.")
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if not 1 < len(self.classes_) <= MAX_STATES:
            classes = "one class" if len(self.classes_) == 1 else f"{len(self.classes_):,} classes"
            raise InputError(f"y has {classes}, but a classifier requires 2 to {MAX_STATES}.")
        target = str(getattr(y, "name", None) or "class")
        while target in features.schema.names:
            target += "_"
        shard, kinds = TableShard(pa.table(features)), self._resolve_kinds(features.schema.names)
        states: dict[str, Any] = {target: list(self.classes_)}
        for candidates in find_discrete_candidates(features.schema, kinds):
            if encoded := encode_shard(shard, candidates):
                states |= merge_levels(candidates, [encoded.levels])
        scales = estimate_column_scales(shard, [name for name in features.schema.names if name not in states], {})
        # Features whose values are all missing are dropped.
        names = [name for name in features.schema.names if states.get(name) or name in scales]
        parents = {target: (), **dict.fromkeys(names, (target,))}
        naive = initialize_network(parents, states, scales)
        rows = encode_rows(naive, features, names)
        rows.codes[naive.index[target]] = codes
        initial = initialize_network(parents | self._select_parents(naive, rows, target), states, scales)
        incomplete_batch = TrainingBatch(rows.select(rows.is_incomplete))
        run_e_step = partial(compute_expected_sums, batches=[incomplete_batch], memory=DEFAULT_MEMORY)
        observed = compute_observed_sums(initial, TrainingBatch(rows))
        self.network_, self.target_ = estimate_parameters(initial, self.ess, observed, run_e_step), target
        return self

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each of `classes_` for each row of `X`."""
        check_is_fitted(self)
        inputs = [name for name in self.network_.nodes if name != self.target_]
        rows = encode_rows(self.network_, self._validate_features(X, reset=False), inputs, strict=False)
        probabilities = predict_rows(self.network_, [self.target_], inputs, rows, DEFAULT_MEMORY)[self.target_]
        if impossible_count := int(np.isnan(probabilities[:, 0]).sum()):
            raise InputError(f"{impossible_count:,} rows have probability 0 in every class. Fit with an ess above 0.")
        return probabilities

    def predict(self, X: Any) -> Any:
        """Return the most probable class for each row of `X`."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _select_parents(self, naive: Network, rows: EncodedRows, target: str) -> dict[str, Any]:
        return {}

    def _resolve_kinds(self, names: Sequence[str]) -> Mapping[str, str]:
        kinds = dict.fromkeys(names, self.types) if isinstance(self.types, str) else self.types
        invalid = [name for name in kinds if name not in names]
        if invalid := invalid + list(set(kinds.values()) - {"auto", "discrete", "continuous"}):
            expected = "auto, discrete or continuous, or a mapping from features to those"
            raise InputError(f"types must be {expected}. Invalid: {format_name_list(invalid)}.")
        return kinds

    def _validate_features(self, X: Any, reset: bool) -> pa.RecordBatch:
        if not isinstance(X, pd.DataFrame):
            X = check_array(X, dtype=None, ensure_all_finite=False)
        validate_data(self, X, reset=reset, skip_check_array=True)
        frame = pd.DataFrame(X)
        if frame.empty:
            raise InputError("X needs at least one row and one feature.")
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(frame.shape[1])])
        check_unique_names(names)
        return to_arrow(frame).rename_columns(list(names)).combine_chunks().to_batches()[0]


class TreeAugmented(NaiveBayes):
    """Besides the class, a feature may have one other feature as a parent, in the maximum-likelihood tree."""

    def _select_parents(self, naive: Network, rows: EncodedRows, target: str) -> dict[str, Any]:
        return {child: (target, parent) for parent, child in find_chow_liu_tree(naive, rows, target)}

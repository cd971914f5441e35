"""CPDs whose parents act additively: logistic and ordinal regression, and regression with spline terms."""

import copy
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from bnscale._utils.arrays import FloatArray
from bnscale.exceptions import InputError
from bnscale.models.cpd import CPD, Columns, ContinuousCPD, DiscreteCPD, Value, to_finite_array, to_increasing_array


class Term:
    """The effect of `parent`. `weights` has a row for each feature, and a column for each predictor of the child.

    A continuous parent has the one feature (value − `center`) / `scale`. With `knots`, its effect is the natural cubic
    spline whose value at each knot is that row of `weights`. A discrete parent has a row for each state, unless
    `values` gives each state a number, which is then used like the value of a continuous parent.

    An interaction is a term with a `modifier`: a term of another parent, whose effect multiplies this one's. The
    modifier has one column of weights, which are constants and not parameters.
    """

    def __init__(
        self, parent: str, weights: ArrayLike, center: float = 0.0, scale: float = 1.0,
        knots: ArrayLike | None = None, values: ArrayLike | None = None, modifier: "Term | None" = None,
    ) -> None:  # fmt: skip
        label = f"The parameters of the term {parent!r}"
        self.parent, self.center, self.scale = parent, float(center), float(scale)
        self.modifier = modifier
        if modifier is not None and (not isinstance(modifier, Term) or modifier.modifier or modifier.parent == parent):
            raise InputError(f"The modifier of the term {parent!r} must be a Term of another parent, with no modifier.")
        array = np.atleast_1d(to_finite_array(weights, label))
        self.weights: FloatArray = array[:, None] if array.ndim == 1 else array
        self.values = None if values is None else to_finite_array(values, label)
        self.knots = None if knots is None else to_increasing_array(knots, f"The knots of the term {parent!r}")
        if not (np.isfinite(self.center) and 0 < self.scale < np.inf):
            raise InputError(f"The term {parent!r} needs a finite center and scale > 0, not {center=}, {scale=}.")
        if self.knots is not None:
            from scipy.interpolate import CubicSpline

            if len(self.knots) < 2:
                raise InputError(f"The term {parent!r} needs at least 2 knots, not {len(self.knots)}.")
            spline = CubicSpline(self.knots, np.eye(len(self.knots)), bc_type="natural")
            # Shape (powers from 3 to 0, segments, knots), with a linear segment beyond each end.
            ends = np.zeros((4, 2, len(self.knots)))
            ends[2], ends[3] = spline(self.knots[[0, -1]], 1), spline(self.knots[[0, -1]])
            self._polynomials = np.concatenate([ends[:, :1], spline.c, ends[:, 1:]], axis=1)

    @property
    def parents(self) -> tuple[str, ...]:
        return (self.parent, self.modifier.parent) if self.modifier else (self.parent,)

    def compute_modified_effect(self, columns: Columns, weights: FloatArray) -> FloatArray:
        """Return `compute_effect` for `weights`, times the modifier's effect. `columns` have equally many axes."""
        effect = self.compute_effect(columns[self.parent], weights)
        if not (modifier := self.modifier):
            return effect
        return effect * modifier.compute_effect(columns[modifier.parent], modifier.weights)

    def compute_effect(self, column: np.ndarray, weights: FloatArray) -> FloatArray:
        """Return the features of the parent's `column` times `weights`, on a first axis."""
        if column.dtype == np.uint8:
            if self.values is None:
                return weights.T.take(column, axis=1)
            column = self.values.take(column)
        if self.knots is None:
            return np.multiply.outer(weights[0] / self.scale, column - self.center)
        segments = self.knots.searchsorted(column)
        offsets = column - self.knots.take(segments - 1, mode="clip")
        cubic, *lower_powers = (self._polynomials @ weights).mT
        effect = cubic.take(segments, axis=1)
        for coefficients in lower_powers:
            effect *= offsets
            effect += coefficients.take(segments, axis=1)
        return effect

    def replace_weights(self, weights: FloatArray) -> "Term":
        """Return a copy with `weights`."""
        result = copy.copy(self)
        result.weights = weights
        return result


class AdditiveCPD(CPD):
    """A CPD with predictors that are sums of `terms`. Its parameters start with `intercept` and the terms' weights."""

    intercept: FloatArray
    terms: tuple[Term, ...]

    def compute_features(self, columns: Columns) -> FloatArray:
        """Return the features of all terms for the one-dimensional `columns`, with shape (features, rows)."""
        features = [term.compute_modified_effect(columns, np.eye(len(term.weights))) for term in self.terms]
        return np.concatenate([np.empty((0, len(columns[self.name]))), *features])

    def get_parameters(self) -> FloatArray:
        return np.concatenate([self.intercept.ravel(), *(term.weights.ravel() for term in self.terms)])

    def _set_parameters(self, parameters: FloatArray) -> None:
        ends = np.cumsum([self.intercept.size, *(term.weights.size for term in self.terms)])
        intercept, *weights = np.split(parameters, ends)
        self.intercept = intercept.reshape(self.intercept.shape)
        pairs = zip(self.terms, weights, strict=False)
        self.terms = tuple(term.replace_weights(part.reshape(term.weights.shape)) for term, part in pairs)

    def _set_terms(self, intercept: ArrayLike, terms: Iterable[Term]) -> None:
        self.intercept = to_finite_array(intercept, f"The intercept of {self.name!r}")
        self.terms = tuple(terms)
        main = [term.parent for term in self.terms if not term.modifier]  # `Network` rejects duplicates among these
        self.parents = (*main, *dict.fromkeys(name for term in self.terms for name in term.parents if name not in main))

    def _sum_terms(self, columns: Columns, dimension_count: int = 0) -> FloatArray:
        """Return the predictors on a first axis, followed by at least `dimension_count` axes."""
        dimension_count = max([dimension_count, *(columns[parent].ndim for parent in self.parents)])
        total = np.zeros((1,) * (dimension_count + 1))
        columns = {name: columns[name][(None,) * (dimension_count - columns[name].ndim)] for name in self.parents}
        # Small arrays come first, so that few additions have the full broadcast shape.
        for term in sorted(self.terms, key=lambda term: columns[term.parent].size):
            total = total + term.compute_modified_effect(columns, term.weights)
        return total


class Logistic(AdditiveCPD, DiscreteCPD):
    """The discrete variable `name`. Each of `states` after the first has log odds `intercept` + Σ `terms` against it.

    `intercept`, and each row of a term's weights, has one number for each of those states. With a number for each
    state in `scores`, it is ordinal: there is one predictor, which each state multiplies by its score (the
    adjacent-category model; Agresti 2010). `cuts` are as in `Discrete`. A fitted node stores the second-order
    expansion of its log-likelihood at θ as `information`: [[H, H θ + gradient], [0, row count]].
    """

    def __init__(
        self, name: str, states: Iterable[Value], intercept: ArrayLike = 0.0, terms: Sequence[Term] = (),
        scores: ArrayLike | None = None, cuts: ArrayLike | None = None, information: ArrayLike | None = None,
        observed: float | None = None, draws: ArrayLike | None = None,
    ) -> None:  # fmt: skip
        self.name = name
        self._set_states(states, cuts)
        self._set_terms(intercept, terms)
        self._set_fit(information, observed, draws)
        self.scores = None if scores is None else to_finite_array(scores, f"The scores of {name!r}")
        if not self.intercept.ndim:
            self.intercept = np.full(len(self.states) - 1, self.intercept)

    @property
    def information(self) -> FloatArray | None:
        return self.sums

    @property
    def table(self) -> FloatArray:
        raise InputError(f"{self.name!r} is a logistic regression on its parents, so it has no table. Use query.")

    def compute_probabilities(self, columns: Columns) -> FloatArray:
        odds = np.exp(self._compute_logits(columns))
        return np.moveaxis(odds / odds.sum(axis=0), 0, -1)

    def compute_log_density(self, columns: Columns) -> FloatArray:
        codes = columns[self.name]
        logits = self._compute_logits(columns, codes.ndim)
        selected = np.take_along_axis(logits, codes[(None,) * (logits.ndim - codes.ndim)], axis=0)[0]
        return selected - np.log(np.exp(logits).sum(axis=0))

    def _compute_logits(self, columns: Columns, dimension_count: int = 0) -> FloatArray:
        """Return the states' logits on a first axis, shifted so that the largest is 0."""
        predictors = self._sum_terms(columns, dimension_count)
        state_axis = (-1, *[1] * (predictors.ndim - 1))
        if self.scores is not None:
            predictors = predictors * (self.scores[1:] - self.scores[0]).reshape(state_axis)
        logits = np.zeros((len(self.states), *predictors.shape[1:]))
        logits[1:] = predictors + self.intercept.reshape(state_axis)
        return logits - logits.max(axis=0)


class Additive(AdditiveCPD, ContinuousCPD):
    """The continuous variable `name` = `intercept` + Σ `terms` + normal noise of `variance`.

    A fitted node stores the `moments` Σ z zᵀ of z = (1, the terms' features, itself − `origin`).
    """

    def __init__(
        self, name: str, intercept: ArrayLike = 0.0, variance: ArrayLike = 1.0, terms: Sequence[Term] = (),
        moments: ArrayLike | None = None, origin: float = 0.0, observed: float | None = None,
        draws: ArrayLike | None = None,
    ) -> None:  # fmt: skip
        self.name = name
        self._set_terms(intercept, terms)
        self._set_noise(variance, origin)
        self._set_fit(moments, observed, draws)

    def compute_moments(self, columns: Columns) -> tuple[FloatArray, FloatArray]:
        return self.intercept + self._sum_terms(columns)[0], self.variance

    def get_parameters(self) -> FloatArray:
        return np.append(super().get_parameters(), self.variance)

    def _set_parameters(self, parameters: FloatArray) -> None:
        super()._set_parameters(parameters)
        self._set_noise(parameters[-1], self.origin)

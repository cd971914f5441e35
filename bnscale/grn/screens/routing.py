"""Decides from its design whether data with interventions is a screen."""

import numpy as np

from bnscale.grn.screens.design import ScreenDesign
from bnscale.grn.screens.shifts import MIN_CENTERING_COUNT, MIN_RESIDUAL_DEGREES

MIN_PERTURBATIONS_WITHOUT_CONTROLS = 3
MIN_SCREEN_PERTURBATIONS = 5
MIN_SCREEN_VARIABLES = 20
MIN_CELLS_PER_PERTURBATION = 20


def find_reason_against_effects(design: ScreenDesign) -> str | None:
    """Return why effects and their errors cannot be estimated under `design`, or None if they can."""
    count, (replicate_count, term_count) = len(design.terms.perturbations), design.replicate_matrix.shape
    if not count:
        return "every row is a control"
    if not design.terms.control_count and count < MIN_PERTURBATIONS_WITHOUT_CONTROLS:
        return f"no row is a control, and fewer than {MIN_PERTURBATIONS_WITHOUT_CONTROLS} genes are perturbed"
    if replicate_count - term_count < MIN_RESIDUAL_DEGREES and count < MIN_CENTERING_COUNT:
        return f"the rows have no replicates, and fewer than {MIN_CENTERING_COUNT} genes are perturbed"
    return None


def find_reason_against_screen(design: ScreenDesign, variable_count: int) -> str | None:
    """Return why a DAG of the rows suits `design` and its `variable_count` better than the screen model, or None."""
    terms = design.terms
    if len(terms.perturbations) < MIN_SCREEN_PERTURBATIONS:
        return f"fewer than {MIN_SCREEN_PERTURBATIONS} genes are perturbed"
    if variable_count < MIN_SCREEN_VARIABLES:
        return f"there are fewer than {MIN_SCREEN_VARIABLES} variables"
    if np.median(terms.row_counts) < MIN_CELLS_PER_PERTURBATION and 2 * terms.control_count > design.matrix.shape[0]:
        return "most rows are not perturbed"
    return None

"""Named sets of defaults. No other code depends on a preset's name."""

from collections.abc import Mapping
from typing import Any, Literal

Preset = Literal["expression"]
_EXPRESSION_DEFAULTS = {
    "data.numeric_only": True,
    "prepare.counts": "auto",
    "prepare.min_detected": 0.001,
    "prepare.max_missing": 0.5,
    "model.adaptive": False,
    "model.screen": "auto",  # has no effect without annotations.interventions
    "model.auto_max_parents": 16,  # very many cells reveal every faint dependence, and 48 takes 20 times as long
    "method.name": "bagged",
    "summary.importance": "regression",
    "summary.model_expected_fdr": "off",  # the model is too misspecified for its own error rate to be meaningful
}
_CONTINUOUS_DEFAULTS = {"prepare.transform": "halfway", "prepare.damping": 25.0}


def get_preset_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return, by dotted key, the preset's value for each key that the nested `settings` omit or set to auto."""

    def get_setting(key: str) -> Any:
        section = settings.get(key.partition(".")[0], {})
        return section.get(key.partition(".")[2], "auto") if isinstance(section, Mapping) else section

    if settings.get("preset") != "expression":
        return {}
    # Discretization thresholds are in the units of the data, so it must not be transformed.
    is_discretized = get_setting("prepare.discretize") in ("thresholds", "spread", "quantiles")
    defaults = _EXPRESSION_DEFAULTS | ({} if is_discretized else _CONTINUOUS_DEFAULTS)
    return {key: value for key, value in defaults.items() if get_setting(key) == "auto"}

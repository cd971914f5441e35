"""The activity_markers table, from which the report draws its heatmap."""

import pandas as pd

from bnscale.results.schemas import TABLE_SCHEMAS

MIN_GROUP_SAMPLES = 3  # the mean of a smaller group is close to row-level data


def build_marker_table(markers: pd.DataFrame, group_by: str = "group") -> pd.DataFrame:
    """Reduce `markers`, from `Result.find_marker_regulators` for the column `group_by`, to what a run may hold."""
    table = markers[markers["sample_count"] >= MIN_GROUP_SAMPLES].assign(group_by=group_by)
    return table[[column.name for column in TABLE_SCHEMAS["activity_markers"]]].reset_index(drop=True)

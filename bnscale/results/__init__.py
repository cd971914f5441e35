"""Finished runs: the table schemas, the output files, the summary, the report, plots and exports."""

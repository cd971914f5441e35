"""Imputation of missing values by chained equations."""

"""Thin Dagster assets, a module per subject."""

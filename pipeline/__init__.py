"""The ways in: Dagster's definitions, the command line and the explorer."""

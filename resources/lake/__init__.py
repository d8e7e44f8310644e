"""The write side of the lake: transactions, batches, erasure, the DuckDB catalog and Dagster's IO manager."""

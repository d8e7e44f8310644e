"""What `dagster dev` and `groundswell ui` load."""

from pipeline.build import build_definitions

defs = build_definitions()

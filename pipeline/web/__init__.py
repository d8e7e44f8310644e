"""The explorer, the JSON API and the report: three renderings of the queries and charts in `sections`."""

"""One module per service. A module that defines `SOURCE` becomes a Dagster asset and a `groundswell crawl` source."""

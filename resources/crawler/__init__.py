"""Code shared by all sources: the HTTP client, the journal, and the crawl loops over artists and listeners."""

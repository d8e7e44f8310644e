"""File input and output: the readers, the importer, the inbox and the exporter."""

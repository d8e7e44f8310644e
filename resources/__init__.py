"""The outside world: the lake and its IO manager, file readers, and a client per service."""

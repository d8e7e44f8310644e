"""Entity resolution: which artist, song or place a name refers to."""

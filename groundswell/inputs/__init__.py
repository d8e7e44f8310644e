"""What users bring, and how it is normalized into the input tables that every subject reads."""

"""Episodes from tables."""

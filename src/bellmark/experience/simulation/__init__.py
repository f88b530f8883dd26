"""Episodes from models and environments."""

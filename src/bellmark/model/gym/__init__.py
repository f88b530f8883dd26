"""Gymnasium's spaces, tables and environments."""

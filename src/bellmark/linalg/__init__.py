"""Solves a chain's equations, (I - discount * P) x = b. No proof rests on it."""

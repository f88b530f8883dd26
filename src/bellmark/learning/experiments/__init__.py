"""Estimators side by side, and over repeated runs."""

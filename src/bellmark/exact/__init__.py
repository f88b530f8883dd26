"""Answers from a model: any method may propose values, and a certificate bounds their error."""

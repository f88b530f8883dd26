"""Dantzig and Wolfe's column generation, for the best policy within budgets."""

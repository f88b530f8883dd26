"""Labels of states and actions, and their positions."""

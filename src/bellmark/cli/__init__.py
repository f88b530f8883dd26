"""The `bellmark` command."""

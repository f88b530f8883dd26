"""The options of a query: parsed once, and checked against one support table."""

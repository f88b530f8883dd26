"""Reading and writing files and data frames. Knows columns and cells, and nothing of models."""

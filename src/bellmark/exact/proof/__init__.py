"""All that a bound rests on. Nothing here imports a solver or trusts what one says."""

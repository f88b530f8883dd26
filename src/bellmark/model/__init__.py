"""Labels, models, policies and the tables in which results are looked up."""

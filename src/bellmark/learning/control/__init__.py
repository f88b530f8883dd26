"""Learning a policy by trial and error."""

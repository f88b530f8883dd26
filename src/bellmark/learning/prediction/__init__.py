"""What a policy is worth, from its own episodes."""

"""What analysts ask of episodes, beyond each state's value."""

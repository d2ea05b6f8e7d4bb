"""What a rollout saw, and its files."""

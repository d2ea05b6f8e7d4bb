"""From a config to episodes and their costs."""

"""Our own network: its config, attention rules, layers and heads."""

"""One signal inside a model."""

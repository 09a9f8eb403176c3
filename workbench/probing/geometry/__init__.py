"""How activations are laid out."""

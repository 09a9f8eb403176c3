"""Sparse autoencoders on a model's activations, and what each of their features stands for."""

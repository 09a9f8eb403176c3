"""Collecting a model's activations over many tasks, and keeping them on disk."""

"""Experiments on attention rules, backbones and the number of inputs."""

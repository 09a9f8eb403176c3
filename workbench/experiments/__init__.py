"""A released import path. The studies live with their features."""

"""Errors, validated specs and safe file writing, shared by every layer."""

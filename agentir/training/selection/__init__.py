"""Chooses a recipe by cross-validated step recall, one decision to a file."""

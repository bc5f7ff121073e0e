"""Turns texts into vectors. Only the local encoder imports torch."""

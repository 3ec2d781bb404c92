"""Carrying out steps, each after a last check."""

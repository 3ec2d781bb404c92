"""Flags, variables and profiles."""

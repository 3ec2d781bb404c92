"""The commands that start, inspect and end a mount."""

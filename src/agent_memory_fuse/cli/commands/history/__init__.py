"""The commands that read and undo the past."""

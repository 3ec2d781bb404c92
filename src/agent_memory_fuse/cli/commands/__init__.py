"""The commands. Each is imported on demand."""

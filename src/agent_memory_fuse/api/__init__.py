"""The Python API: blocking calls, on top of the gate."""

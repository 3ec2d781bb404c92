"""The Python API as tools for a model. Each needs an extra."""

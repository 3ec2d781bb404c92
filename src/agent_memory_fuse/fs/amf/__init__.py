"""The read-only `.amf` folder: generated files for an agent that has only file tools."""

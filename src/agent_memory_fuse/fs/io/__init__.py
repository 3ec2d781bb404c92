"""The calls that work on that state, from open to the end of the mount."""

"""The filesystem, with no kernel in it."""

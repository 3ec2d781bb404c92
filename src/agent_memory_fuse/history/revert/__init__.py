"""Planning and carrying out `restore` and `undo`."""

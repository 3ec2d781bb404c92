"""Each command's operation, written once: it runs in a mount or in the command's process."""

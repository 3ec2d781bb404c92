"""Translation between the kernel and the core."""

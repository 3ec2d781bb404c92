"""Translation between the kernel and `fs`."""

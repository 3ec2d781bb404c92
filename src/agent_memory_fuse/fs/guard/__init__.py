"""The read guard: what each process has seen of each file."""

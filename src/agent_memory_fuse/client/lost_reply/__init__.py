"""Finding out what became of a write whose reply was lost."""

"""What a pass leaves on disk for the next."""

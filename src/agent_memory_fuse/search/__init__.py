"""Ranking texts for a question in plain words. No I/O."""

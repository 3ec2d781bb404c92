"""Fetching and renewing a credential, and signing with it."""

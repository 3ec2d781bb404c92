"""Credentials, and signing with them."""

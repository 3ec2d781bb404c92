"""The SQLite file behind the service."""

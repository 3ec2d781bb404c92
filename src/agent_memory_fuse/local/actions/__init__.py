"""The service's actions."""

"""How a command finds a running mount, and talks to it."""

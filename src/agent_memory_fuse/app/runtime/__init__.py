"""From options to a connection, and the loops that operations run on."""

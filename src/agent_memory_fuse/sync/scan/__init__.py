"""What the folder and the scope hold."""

"""What the scope holds, and how fresh that knowledge is."""

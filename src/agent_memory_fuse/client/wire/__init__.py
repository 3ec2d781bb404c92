"""What requests and replies hold, in each dialect."""

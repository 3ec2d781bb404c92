"""Getting one request to the service and its reply back."""

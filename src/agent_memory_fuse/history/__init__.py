"""Reading and undoing the past, from the versions that the service keeps."""

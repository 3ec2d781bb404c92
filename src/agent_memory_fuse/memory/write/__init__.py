"""The gate that every change passes, and its rules."""

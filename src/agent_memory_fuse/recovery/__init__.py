"""The bytes of saves that failed, kept on this machine."""

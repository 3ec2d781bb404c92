"""The state of a mount: names, inodes, handles and drafts."""

"""One scope, by path: reading, listing, saving, moving and deleting. No inodes or handles."""

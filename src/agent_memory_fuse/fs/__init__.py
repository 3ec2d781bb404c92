"""POSIX over `memory`: inodes, handles, drafts and side files, with no kernel in it."""

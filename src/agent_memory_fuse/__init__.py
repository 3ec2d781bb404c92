"""Tablestore agent file memory as a Linux directory.

The command line is the public interface. These modules are internal.
"""

__version__ = "1.0.0"
PROGRAM = "agent-memory-fuse"

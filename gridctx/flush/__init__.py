"""Bringing commits to the archive: the write itself, reconciling a head with the archive, and sealing."""

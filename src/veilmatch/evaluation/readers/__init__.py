"""Reads the files that only the instruments take: scores, and dumps of protected templates."""

"""The server's stored data, in SQL."""

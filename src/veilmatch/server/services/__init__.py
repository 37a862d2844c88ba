"""The RPCs of the server. Each reads its request, uses the storage and the protocol, and writes the response."""

"""The code that clients and services both need. Nothing here uses the network or a database."""

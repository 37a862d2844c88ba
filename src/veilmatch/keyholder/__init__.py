"""The service that alone can decrypt."""

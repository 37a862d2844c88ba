"""The service that stores protected templates and compares probes with them. It holds no decryption key."""

"""What the server and the key holder both run on: dispatch, authorisation, rate limits, TLS, logs and a database."""

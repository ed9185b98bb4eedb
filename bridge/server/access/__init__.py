"""What a connection and a request must pass before a route: TLS, credentials, rights and limits."""

"""The HTTP API, A2A and the console: a stateless shell around `perdure.control`."""

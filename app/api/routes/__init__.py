"""HTTP handlers. Each one parses a request, calls one workflow and formats the result."""

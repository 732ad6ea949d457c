"""Wire formats of requests, responses and errors."""

"""The request path: a request, its plan, the tile pipeline and its results."""

"""Batched inference. Only this package branches on the device type."""

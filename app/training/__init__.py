"""Workflows that create a model directory."""

"""Analyses on held-out or independent plots: skill, errors, importance and curves."""

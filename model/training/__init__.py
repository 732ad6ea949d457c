"""Optimisation of a supplied network on a supplied split."""

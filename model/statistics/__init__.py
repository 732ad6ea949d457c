"""Metrics, calibration, Shapley values and novelty, as array functions."""

"""Timings, as ratios from one run."""

"""Frozen encoders, and the caches that keep them from running twice."""

"""Tests that start workers, or install the package."""

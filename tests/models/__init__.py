"""Tests with real weights."""

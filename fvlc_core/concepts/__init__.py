"""Concept lists and vocabularies."""

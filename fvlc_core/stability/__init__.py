"""Perturbations, and what they do to an explanation."""

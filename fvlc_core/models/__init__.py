"""Bottlenecks, their explanations and their checkpoints."""

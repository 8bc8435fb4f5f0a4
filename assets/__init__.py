"""The gallery and the concept vocabularies."""

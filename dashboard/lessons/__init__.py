"""The Learn page's lessons: reading them, and their live steps."""

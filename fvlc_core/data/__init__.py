"""Photos and folders of photos."""

"""The `fvlc` command."""

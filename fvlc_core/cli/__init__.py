"""The `fvlc` command. Each command imports what it needs, so that the quick ones stay quick."""

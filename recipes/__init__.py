"""The commands that rebuild and measure the shipped models."""

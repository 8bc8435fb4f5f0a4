"""What the process does for all visitors: start-up, access, seats, batching and clean-up."""

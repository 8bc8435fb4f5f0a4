"""One visitor's state, and the address that holds it."""

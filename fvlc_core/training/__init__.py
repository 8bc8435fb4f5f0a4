"""One module a method, and the solver that they share."""

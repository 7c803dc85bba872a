"""From a formula to design matrices and reported effects."""

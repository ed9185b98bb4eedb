"""The built-in collectors: the three contracts, and bars."""

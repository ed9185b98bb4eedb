"""Publishers that take rows at once, keep them while no bridge answers, and store each exactly once."""

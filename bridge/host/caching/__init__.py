"""Keeping collectors caught up with their topics: feeds, checkpoints and stripes."""

"""Subscribers and viewers on the network, whichever protocol carries their messages."""

"""Private. The `kbridge` command."""

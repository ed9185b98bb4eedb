"""The configuration file: its models, how it is loaded and checked, and its secrets."""

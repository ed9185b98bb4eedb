"""The HTTP and WebSocket routes, a module for each subject. List a new route in `access/needs.py` too."""

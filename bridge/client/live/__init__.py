"""Subscriptions and live tables, over WebSockets that reconnect by themselves."""

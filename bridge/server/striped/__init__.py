"""Queries and subscriptions on a striped stream, gathered from the replicas that own its partitions."""

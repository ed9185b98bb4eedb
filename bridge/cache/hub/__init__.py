"""The inside of a collector: batches go into the store and on to agents, and demand goes back to distributors."""

"""The bridge's own topics and their records: positions, dead letters and emitters' controls."""

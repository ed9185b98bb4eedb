"""`make faults`: three brokers and three replicas under load and seeded faults. See docs/explanation/faults.md."""

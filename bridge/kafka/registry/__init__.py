"""Stream definitions and schemas, kept in a topic; and the client of an outside Schema Registry."""

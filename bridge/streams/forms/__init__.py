"""The forms in which a definition is written: kbridge's own, Avro schemas and WSO2."""

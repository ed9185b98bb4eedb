"""Reading from and writing to an MQTT 5 broker."""

"""Fleet libraries: the MQTT client and broker, remote commands, and the member database."""

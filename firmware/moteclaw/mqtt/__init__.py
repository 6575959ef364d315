"""MQTT. Only `client` is specific to boards; nodes use the other modules too."""

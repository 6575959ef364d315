"""File names, apart from the drivers because those are slow to import."""

HARDWARE_FILE = "hardware.json"  # declares the local devices

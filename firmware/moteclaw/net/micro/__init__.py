"""Networking on MicroPython: WiFi, DNS, NTP, TCP and TLS."""

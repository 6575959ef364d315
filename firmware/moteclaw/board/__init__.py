"""Microcontroller hardware access: pins, PWM, I2C, the real-time clock and device drivers."""

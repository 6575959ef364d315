"""Models of a virtual board's chip and peripherals."""

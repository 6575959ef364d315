"""One checker for each invariant. Invariant 9 is in `fuzz.test_confirmation`."""

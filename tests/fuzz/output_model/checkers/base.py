class Checker:
    """A subclass defines `handle_<kind>` for events, and `check_state` for the end of a second."""

    def __init__(self, reference, scenario):
        self.reference, self.steps = reference, scenario["steps"]

"""Long black-box runs with seeded fault injection."""

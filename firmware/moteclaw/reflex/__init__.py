"""The rule engine: devices, rules and jobs that run on a board or a node without a model."""

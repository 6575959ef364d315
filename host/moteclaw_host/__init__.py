"""The host package: the CLI, firmware bundling, deployment, the simulator and the node."""

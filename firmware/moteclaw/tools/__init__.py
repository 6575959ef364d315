"""The tools that a model can call on a board. Each module's `tools()` returns one optional set.

The bundle keeps declarations on flash, so only a tool's function may depend on the arguments.
"""

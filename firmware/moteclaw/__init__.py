"""An LLM agent for MicroPython boards and CPython."""

from moteclaw.agent.agent import Agent
from moteclaw.agent.tool import Tool, param
from moteclaw.errors import Fault

__version__ = "0.1.0"
__all__ = ("Agent", "Fault", "Tool", "param")

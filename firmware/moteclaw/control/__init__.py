"""The compact tools that a model is offered first, and the compiler behind them.

`control` takes a trigger and actions in the loose notation that models write, and compiles them
to the commands and records of `reflex`. An unrecognised word is an error, never ignored.
"""

"""The two ways in from Python: the builder, and scripts.

Both record a syntax tree in a `trace.Trace`, with places in the user's file, and the text language's translator then
types it. The builder records as Python runs; `subset` interprets a script's source and calls the same functions.
Nothing here imports MLIR until a module is asked for.
"""

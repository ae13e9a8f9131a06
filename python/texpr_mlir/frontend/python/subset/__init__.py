"""Read a script's source, and record what it does.

What is known at build, such as a captured number, is computed by Python itself. The rest becomes builder values.
"""

"""Reads PTX text, and links a kernel into one flat list of instructions."""

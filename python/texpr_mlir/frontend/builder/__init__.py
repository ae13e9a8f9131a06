"""The typed builder: the language's rules for types, ranges and shapes, apart from any syntax.

Every function that emits IR takes an `Emitter` first, and reports a fault at that emitter's current place.
"""

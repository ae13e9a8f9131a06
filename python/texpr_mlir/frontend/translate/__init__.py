"""From the syntax tree to calls of the builder: names, statements, and the inlining of functions."""

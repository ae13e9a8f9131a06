"""Passes on named ops: to and from `linalg.generic`, to loops, and their algebra."""

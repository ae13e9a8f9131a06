"""Rewrite a program into a more explicit one that says how it runs on the GPU."""

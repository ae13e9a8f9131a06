"""Statements as expressions, which fusion can substitute, compare and rearrange before it makes statements again."""

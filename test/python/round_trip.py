"""Helpers for the tests of schedules."""

from tools.round_trip import compilation_of, difference, instructions_of

from texpr_mlir.base.source import Source

__all__ = ["assert_round_trip", "compilation_of", "instructions_of"]


def assert_round_trip(compilation, archs=None, mlir=False, bound=False):
    """Gives the ejected text."""
    text = (compilation.eject_mlir if mlir else compilation.eject_source)(archs, bound=bound)
    for name in compilation.names:
        ejected = Source("ejected.mlir" if mlir else "ejected.texpr", text)
        lines = difference(compilation, name, compilation.lower(name, archs), ejected)
        assert not lines, "\n".join([text, *lines])
    return text

"""Lay statements out as indented lines."""

import re
from collections.abc import Sequence

_WIDTH = 120
_INDENT = "    "
# A line may end after an operator or a comma, but not inside a string or a quoted name.
_PIECE = re.compile(r"""(?:"(?:[^"\\]|\\.)*"|`[^`]*`|[^"`])+?(?:(?<= &&) |(?<= \|\|) |(?<=,) |(?<= [-+*?]) |$)""")

# A line, or a statement's head and its block, then perhaps `else` and another block.
Item = str | tuple["str | list[Item]", ...]


def on_one_line(items: Sequence[Item]) -> str:
    def flat(part: str | list[Item]) -> str:
        return part if isinstance(part, str) else f"{{ {on_one_line(part)} }}"

    return "; ".join(item if isinstance(item, str) else " ".join(map(flat, item)) for item in items)


def lines_of(items: Sequence[Item], depth: int = 0) -> list[str]:
    indent, lines = _INDENT * depth, []
    for item in items:
        if isinstance(item, str):
            lines += _wrapped(item, indent)
        elif _is_simple(item) and len(line := indent + on_one_line([item])) <= _WIDTH:
            lines.append(line)
        else:
            opening = ""
            for head, block in zip(item[::2], item[1::2], strict=True):
                lines += [*_wrapped(f"{opening}{head} {{", indent), *lines_of(block, depth + 1)]
                opening = "} "
            lines.append(indent + "}")
    return lines


def _is_simple(item: tuple[str | list[Item], ...]) -> bool:
    return len(item) == 2 and len(item[1]) <= 1 and all(isinstance(inner, str) for inner in item[1])


def _wrapped(text: str, indent: str) -> list[str]:
    if len(indent) + len(text) <= _WIDTH:
        return [indent + text]
    lines = [indent]
    for piece in _PIECE.findall(text):
        if lines[-1].strip() and len(lines[-1]) + len(piece.rstrip()) > _WIDTH:
            lines.append(indent + 2 * _INDENT)
        lines[-1] += piece
    return [line.rstrip() for line in lines]

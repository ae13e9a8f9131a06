"""Parse a source into items. A syntax error skips the rest of its statement, so that one run can report several."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, cast

import lark

from texpr_mlir.base.errors import CompileError, Diagnostic
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.syntax.lexer import Token, tokenize, too_deep
from texpr_mlir.frontend.syntax.reductions import Reductions
from texpr_mlir.frontend.syntax.tree import Import, Item, Node

_SPELLINGS = {
    "NAME": "a name",
    "_LPAR": "`(`",
    "EQUALS": "`=`",
    "IN": "`in`",
    "COLON": "`:`",
    "_COMMA": "`,`",
    "_RPAR": "`)`",
    "_RSQB": "`]`",
    "_BAR": "`|`",
    "_ARROW": "`->`",
    "LBRACE": "`{`",
    "FN": "`fn`",
    "IF": "`if`",
    "_FROM": "`from`",
    "STRING": "a path in double quotes",
    "_MARK_CLOSE": "`)`",
    "_END": "the end of the statement",
}
_HABITS = {
    "for": "a loop is written `par N |i| { ... }` or `seq N |i| { ... }`",
    "var": "a variable is declared with `let`",
    "elif": "write `else if`",
    "and": "write `&&`",
    "or": "write `||`",
    "not": "write `!`",
}


class _NoLexer(lark.lexer.Lexer):
    """Lark wants one, but `parse` feeds it the tokens."""

    def __init__(self, configuration: object):
        pass

    def lex(self, *state: Any) -> Any:
        return iter(())


@cache
def _grammar() -> lark.Lark:
    """Making the tables takes a tenth of a second, so Lark keeps them beside the bytecode, where it can write there."""
    grammar = Path(__file__).with_name("grammar.lark")
    cache = str(grammar.with_name("__pycache__") / "grammar.tables")
    text = grammar.read_text(encoding="utf-8")
    return lark.Lark(text, parser="lalr", lexer=_NoLexer, transformer=Reductions(), cache=cache)


def parse(text: str, file: str) -> list[Item | Import]:
    tokens = tokenize(text, file)
    parser = _grammar().parse_interactive("")
    faults: list[Diagnostic] = []
    position = 0
    while position < len(tokens) and len(faults) < limits.ERRORS:
        try:
            parser.feed_token(cast(lark.Token, tokens[position]))
            position += 1
            continue
        except lark.UnexpectedToken:
            faults.append(_unexpected(tokens, position, _acceptable(parser.parser_state)))
        except CompileError as failure:  # From a reduction, which leaves the parser in no state to go on.
            raise CompileError([*faults, *failure.diagnostics]) from None
        position = _recover(parser.parser_state, tokens, position)
    if faults:
        raise CompileError(faults)
    items: list[Item | Import] = parser.feed_token(lark.Token("$END", ""))
    for item in items:
        _check_depth(item)
    return items


def _acceptable(state: Any) -> set[str]:
    """The tokens that could come next. A row of an LALR table also lists some that fail after a few reductions."""
    table = state.parse_conf.states

    def shifts(kind: str) -> bool:
        stack = list(state.state_stack)
        while kind in table[stack[-1]]:
            action, rule = table[stack[-1]][kind]
            if action is lark.parsers.lalr_analysis.Shift:
                return True
            del stack[len(stack) - len(rule.expansion) :]
            stack.append(table[stack[-1]][rule.origin.name][1])
        return False

    return {kind for kind in table[state.position] if kind.isupper() and kind != "$END" and shifts(kind)}


def _unexpected(tokens: Sequence[Token], position: int, acceptable: set[str]) -> Diagnostic:
    token = tokens[position]
    following = tokens[position + 1] if position + 1 < len(tokens) else None
    if token.text:
        found = f"`{token.text}`"
    else:
        found = "`}`" if following and following.place == token.place else "the end of the line"
    if "CONST" in acceptable:
        expected = "a statement" if "LET" in acceptable else "`fn`, `pub fn`, `def`, `const` or `tile`"
    elif "NUMBER" in acceptable:
        expected = "an expression"
    elif "NAME" in acceptable and "LSQB" in acceptable:
        expected = "a type, such as `f32` or `[N]`"
    else:
        if "OPERATOR" in acceptable:
            acceptable = acceptable - {"_LPAR"}
        words = [word for kind, word in _SPELLINGS.items() if kind in acceptable]
        expected = " or ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
    before = tokens[position - 1].text if position else ""
    hint = _HABITS.get(token.text) or _HABITS.get(before)
    if token.text.isalpha() and token.type != "NAME" and "NAME" in acceptable:
        hint = f"`{token.text}` is a keyword, so it cannot be a name"
    elif token.type == "EQUALS" and before not in ("", "=") and {"OPERATOR", "LBRACE", "_RPAR"} & acceptable:
        hint = "to compare, write `==`"
    elif token.type == "_ARROW" and "COLON" in acceptable:
        hint = "the results of a `fn` follow a `:`"
    elif token.text == "*" and before in ("*", "/"):
        hint = "write `pow(x, y)`" if before == "*" else "comments start with `//` or `#`"
    return Diagnostic(f"expected {expected}, found {found}", token.place, help=hint)


def _recover(state: Any, tokens: Sequence[Token], position: int) -> int:
    """Unwind the parser to the start of a statement or item, and return where in `tokens` the next one starts."""
    table = state.parse_conf.states
    unclosed = 0
    while "const" not in table[state.position]:
        state.state_stack.pop()
        popped = state.value_stack.pop()
        kind = popped.type if isinstance(popped, Token) else None
        unclosed += (kind == "LBRACE") - (kind == "_RBRACE")
    while position < len(tokens) and (unclosed > 0 or tokens[position].type != "_END"):
        if tokens[position].type == "_RBRACE" and unclosed <= 0:
            break
        unclosed += (tokens[position].type == "LBRACE") - (tokens[position].type == "_RBRACE")
        position += 1
    return position


def _check_depth(item: Node) -> None:
    pending = [(item, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > limits.NESTING:
            raise too_deep(node.place)
        pending += [(child, depth + node.levels) for child in node.children()]

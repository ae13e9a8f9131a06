"""Split a source into the grammar's tokens, and decide where its statements end."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from texpr_mlir.errors import CompileError, Place
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.wording import error, unsupported

_TOKEN = re.compile(
    r"""[ \t\r\f]*(?:(?://|\#)[^\n]*)?(?:
    (?P<newline>\n(?:[ \t\r\n]*\n)?)
    | (?P<NAME>[A-Za-z_]\w*)
    | (?P<NUMBER>0[xX]\w*|(?:\d\w*\.?|\.\d)\w*(?:(?<=[eE])[-+]\d\w*)?)
    | (?P<ATTRIBUTE>@\w+)
    | (?P<ASSIGN>(?:&&|\|\||<<|>>|[-+*/%&|^])=!?)
    | (?P<mark>\.\.\.|->|&&|\|\||<<|>>|[<>=!]=|[-+*/%<>&|^!~=?:,;()\[\]{}])
    | (?P<end>\Z)
    | (?P<other>.))""",
    re.VERBOSE | re.ASCII,
)
_WORD_OPERATOR = re.compile(r"(?:arg)?m(?:ax|in)=(?!=)!?")
_NAME_FOLLOWS = re.compile(r"[ \t]+(?!(?:arg)?m(?:ax|in)=|in\b)[A-Za-z_]")
_INSTRUCTION = re.compile(r'cuda\.\w+|ptx(?=\(\s*")')
_MORE_THAN_A_LEVEL = re.compile(r"\{\s*(?:(?:global|shared|reg)\s*,\s*)?(layout|ring)\s*=")

_MARKS = {
    "(": "_LPAR",
    ")": "_RPAR",
    "[": "LSQB",
    "]": "_RSQB",
    "{": "LBRACE",
    "}": "_RBRACE",
    ",": "_COMMA",
    ":": "COLON",
    ";": "_END",
    "->": "_ARROW",
    "?": "QUESTION",
    "...": "ELLIPSIS",
    "=": "EQUALS",
    "+": "SIGN",
    "-": "SIGN",
    "!": "PREFIX",
    "~": "PREFIX",
}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_KEYWORDS = {word: word.upper() for word in ("let", "par", "seq", "if", "while", "break", "return", "require")} | {
    "else": "_ELSE",
    "where": "_WHERE",
}
_ITEM_KEYWORDS = ("pub", "fn", "def", "const", "tile")
_INFIX = {"OPERATOR", "SIGN", "ASSIGN", "EQUALS", "QUESTION", "COLON", "_ARROW", "_BAR", "_WHERE", "_ELSE", "LBRACE"}
_CANNOT_END = _INFIX | {"PREFIX", "_COMMA", "IN", "PUB", "ATTRIBUTE", "_END"}
_ATTRIBUTES = ("@tf32", "@fast_accum")
_EXPLICIT = ("@grid", "@warpgroup", "@warp", "@thread", "@threads", "@cluster", "@unroll", "@vectorize", "@pipeline")


@dataclass(slots=True)
class Token:
    """`type` is the grammar's name for it. An `_END` that the source does not spell has no text."""

    type: str
    text: str
    place: Place


def tokenize(text: str, file: str) -> list[Token]:
    """Raises `CompileError` at the first fault, as what follows a stray character or bracket means little."""
    if len(text) > limits.SOURCE_CHARACTERS:
        raise error(Place(file, 1, 1), f"the source is longer than the limit of {limits.SOURCE_CHARACTERS} characters")
    return _Lexer(text, file).run()


class _Lexer:
    def __init__(self, text: str, file: str):
        self.text, self.file = text, file
        self.position = 0
        self.tokens: list[Token] = []
        self.open: list[Token] = []
        self.bars_due = 0  # In a loop's header, the next two bare `|` enclose its indices.

    def run(self) -> list[Token]:
        tokens = self.tokens
        for token, starts_line in self._scan():
            # Whether a name is a keyword depends on whether a statement starts here, so that is settled first.
            if token.text == "|" and self.bars_due and not self._in_brackets:
                token.type, self.bars_due = "_BAR", self.bars_due - 1
            if starts_line and tokens and tokens[-1].type not in _CANNOT_END and token.type not in _INFIX:
                self._end_line()
            if token.type == "NAME":
                self._classify(token)
            elif token.text in _CLOSERS:
                self._open(token)
            elif token.text in _CLOSERS.values():
                self._close(token)
            elif token.type in ("PAR", "SEQ"):
                self.bars_due = 2
            tokens.append(token)
            if len(tokens) > limits.TOKENS:
                raise error(token.place, f"the source has more than the limit of {limits.TOKENS} tokens")
        if self.open:
            raise error(self.open[-1].place, f"this `{self.open[-1].text}` is never closed")
        if tokens:  # So the parser meets the end of the file only between items.
            self._end_line()
        return tokens

    def _scan(self) -> Iterator[tuple[Token, bool]]:
        line, line_start, starts_line = 1, 0, False
        while (match := _TOKEN.match(self.text, self.position)) and (kind := match.lastgroup) and kind != "end":
            text, self.position = match[kind], match.end()
            if kind == "newline":
                line, line_start, starts_line = line + text.count("\n"), self.position, True
                continue
            place = Place(self.file, line, match.start(kind) - line_start + 1)
            if kind == "other":
                raise _stray(text, place)
            if kind == "ATTRIBUTE" and text not in _ATTRIBUTES:
                explicit = text in _EXPLICIT or text == "@via"
                raise unsupported(place, f"`{text}`") if explicit else error(place, f"unknown attribute `{text[:40]}`")
            kind = _MARKS.get(text, "OPERATOR") if kind == "mark" else _KEYWORDS.get(text, kind)
            yield Token(kind, text, place), starts_line
            starts_line = False

    @property
    def _in_brackets(self) -> bool:
        return bool(self.open) and self.open[-1].text != "{"

    def _end_line(self) -> None:
        if not self._in_brackets:
            last = self.tokens[-1]
            self.tokens.append(Token("_END", "", Place(self.file, last.place.line, last.place.column + len(last.text))))

    def _classify(self, token: Token) -> None:
        """Words such as `tile`, `in` and `max` are special only where a name could not stand."""
        word, start = token.text, self.position - len(token.text)
        if len(word) > limits.NAME_CHARACTERS:
            raise error(token.place, f"this name is longer than the limit of {limits.NAME_CHARACTERS} characters")
        before = self.tokens[-1].type if self.tokens else "_END"
        starts_item = before in ("_END", "LBRACE", "_RBRACE", "PUB", "ATTRIBUTE")
        if before in ("NAME", "_RPAR", "_RSQB") and (match := _WORD_OPERATOR.match(self.text, start)):
            token.type, token.text, self.position = "ASSIGN", match[0], match.end()
        elif word in _ITEM_KEYWORDS and starts_item and (not self.open or self._name_follows()):
            token.type = word.upper()
        elif word == "in" and before == "NAME" and not self._in_brackets:
            token.type = "IN"
        elif (word == "mut" or (word == "exists" and before in ("_WHERE", "_COMMA"))) and self._name_follows():
            token.type = word.upper()
        elif word == "extern" and starts_item and not self.open:
            raise unsupported(token.place, "`extern`")
        elif word in ("cuda", "ptx") and (match := _INSTRUCTION.match(self.text, start)):
            raise unsupported(token.place, f"`{match[0][:40]}`")

    def _name_follows(self) -> bool:
        return _NAME_FOLLOWS.match(self.text, self.position) is not None

    def _open(self, token: Token) -> None:
        if token.text == "{":
            if self._in_brackets:
                raise error(self.open[-1].place, f"this `{self.open[-1].text}` is never closed")
            declares = len(self.tokens) > 0 and self.tokens[-1].type == "_RSQB" and len(self.open) > 0
            if declares and (match := _MORE_THAN_A_LEVEL.match(self.text, self.position - 1)) and "," in match[0]:
                raise unsupported(token.place, f"`{match[1]}`")
            self.bars_due = 0
        self.open.append(token)
        if len(self.open) > limits.NESTING:
            raise too_deep(token.place)

    def _close(self, token: Token) -> None:
        if not self.open or (self.open[-1].text == "{" and token.text != "}"):
            raise error(token.place, f"this `{token.text}` closes nothing")
        opener = self.open.pop()
        if token.text == "}" and opener.text != "{":
            raise error(opener.place, f"this `{opener.text}` is never closed")
        if token.text != _CLOSERS[opener.text]:
            raise error(
                token.place,
                f"expected `{_CLOSERS[opener.text]}`, found `{token.text}`",
                f"the `{opener.text}` is at {opener.place}",
            )
        if token.text == "}":
            self.tokens.append(Token("_END", "", token.place))


def too_deep(place: Place) -> CompileError:
    return error(place, f"this is nested deeper than the limit of {limits.NESTING} levels")


def _stray(character: str, place: Place) -> CompileError:
    shown = f"`{character}`" if character.isprintable() and not character.isspace() else f"U+{ord(character):04X}"
    hint = "names are made of ASCII letters, digits and `_`" if character.isalpha() else None
    return error(place, f"unexpected character {shown}", help=hint)

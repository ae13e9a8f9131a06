"""Split a source into the grammar's tokens, and decide where its statements end."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from texpr_mlir.base.errors import CompileError, Place
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.wording import error

_TOKEN = re.compile(
    r"""[ \t\r\f]*(?:(?://|\#)[^\n]*)?(?:
    (?P<newline>\n(?:[ \t\r\n]*\n)?)
    | (?P<NAME>(?:(?:cuda|texpr)\.(?=[A-Za-z_]))?[A-Za-z_]\w*)
    | (?P<quoted>`[^`\n]+`)
    | (?P<STRING>"(?:[^"\\\n]|\\.)*")
    | (?P<NUMBER>0[xX]\w*|(?:\d\w*\.?|\.\d)\w*(?:(?<=[eE])[-+]\d\w*)?)
    | (?P<ATTRIBUTE>@\w+)
    | (?P<ASSIGN>(?:&&|\|\||<<|>>|[-+*/%&|^])=!?)
    | (?P<mark>\.\.\.|<=>|->|\+:|&&|\|\||<<|>>|[<>=!]=|[-+*/%<>&|^!~=?:,;()\[\]{}])
    | (?P<end>\Z)
    | (?P<other>.))""",
    re.VERBOSE | re.ASCII,
)
_WORD_OPERATOR = re.compile(r"(?:arg)?m(?:ax|in)=(?!=)!?")
_NAME_FOLLOWS = re.compile(r"[ \t]+(?!(?:arg)?m(?:ax|in)=|in\b)[A-Za-z_`]")
_TEXT_FOLLOWS = re.compile(r'\s*\(?\s*"')
_PROPERTY_FOLLOWS = re.compile(r"\s*(?:(?:layout|as)\s*=|weight\s*[,}])")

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
    "+:": "_FOR",
    "<=>": "_EQUIVALENT",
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
_ITEM_KEYWORDS = ("pub", "fn", "def", "const", "tile", "extern")
_RING_KEYWORDS = {"produce": "TURN", "consume": "TURN", "drain": "DRAIN"}
_EDGES = ("pad", "check", "unchecked")
# A name that is one of these, or is no identifier, is written between backquotes.
SPECIAL_WORDS = frozenset({*_KEYWORDS, *_ITEM_KEYWORDS, *_RING_KEYWORDS, "in", "mut", "exists"}) - {"tile"}
_INFIX = {"OPERATOR", "SIGN", "ASSIGN", "EQUALS", "QUESTION", "COLON", "_ARROW", "_BAR", "_WHERE", "_ELSE", "LBRACE"}
_INFIX |= {"_EQUIVALENT"}
_CANNOT_END = _INFIX | {"PREFIX", "_COMMA", "IN", "PUB", "ATTRIBUTE", "_MARK_CLOSE", "_END"}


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
            elif token.type == "quoted":
                token.type, token.text = "NAME", token.text[1:-1]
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
        starts_item = before in ("_END", "LBRACE", "_RBRACE", "PUB", "EXTERN", "ATTRIBUTE", "_MARK_CLOSE")
        if before in ("NAME", "_RPAR", "_RSQB") and (match := _WORD_OPERATOR.match(self.text, start)):
            token.type, token.text, self.position = "ASSIGN", match[0], match.end()
        elif word in _ITEM_KEYWORDS and starts_item and (not self.open or self._name_follows()):
            token.type = word.upper()
        elif word == "import" and starts_item and not self.open:
            token.type = "IMPORT"
        elif word == "in" and before == "NAME" and not self._in_brackets:
            token.type = "IN"
        elif (word == "mut" or (word == "exists" and before in ("_WHERE", "_COMMA"))) and self._name_follows():
            token.type = word.upper()
        elif word in _RING_KEYWORDS and starts_item and self.open and self._name_follows():
            token.type = _RING_KEYWORDS[word]
        elif word in _EDGES and before in ("NAME", "NUMBER", "_RPAR", "_RSQB") and self._in_brackets:
            token.type = "EDGE" if self.open[-1].text == "[" else "NAME"
        elif word in ("ptx", "from") and _TEXT_FOLLOWS.match(self.text, self.position):
            token.type = "PTX" if word == "ptx" else "_FROM"

    def _name_follows(self) -> bool:
        return _NAME_FOLLOWS.match(self.text, self.position) is not None

    def _open(self, token: Token) -> None:
        before = self.tokens[-1].type if self.tokens else "_END"
        if token.text == "(" and before == "ATTRIBUTE":
            token.type = "_MARK_OPEN"
        elif token.text == "{" and not self._in_brackets:
            self.bars_due = 0
        elif token.text == "{" and before != "_LPAR" and not _PROPERTY_FOLLOWS.match(self.text, self.position):
            raise error(self.open[-1].place, f"this `{self.open[-1].text}` is never closed")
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
        if opener.type == "_MARK_OPEN":
            token.type = "_MARK_CLOSE"
        if token.text == "}":
            self.tokens.append(Token("_END", "", token.place))


def too_deep(place: Place) -> CompileError:
    return error(place, f"this is nested deeper than the limit of {limits.NESTING} levels")


def _stray(character: str, place: Place) -> CompileError:
    shown = f"`{character}`" if character.isprintable() and not character.isspace() else f"U+{ord(character):04X}"
    hint = "names are made of ASCII letters, digits and `_`" if character.isalpha() else None
    hint = "a string must end on its line" if character == '"' else hint
    return error(place, f"unexpected character {shown}", help=hint)

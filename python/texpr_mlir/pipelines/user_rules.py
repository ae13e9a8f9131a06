"""Users' own dispatch rules. Each declines a tile statement, or gives a function that carries it out."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from mlir import ir
from mlir.dialects import func

from texpr_mlir.analysis.products import kind_of
from texpr_mlir.base.errors import CompileError
from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.buffers import let_of, level_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.ops import ParOp, RequireOp, Scope
from texpr_mlir.dialect.parsing import parse_module
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import target_of, team_of, threads_of
from texpr_mlir.dialect.signature import entry_points
from texpr_mlir.dialect.structured import Structured, structured_in
from texpr_mlir.dialect.traverse import clone_all, nested
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.frontend import parse_source
from texpr_mlir.pipelines.plugins import blaming
from texpr_mlir.targets.rules.ranking import RULES
from texpr_mlir.targets.rules.rule import Declined
from texpr_mlir.transforms.choices import journal
from texpr_mlir.transforms.edits.rewriting import before

_Rule = TypeVar("_Rule", bound=Callable[..., Any])
_ENTRY = "texpr_rule"


@dataclass(frozen=True)
class Operand:
    name: str
    shape: tuple[int, ...]
    dtype: str
    level: str
    layout: str | None  # If the program gives one.
    dimensions: tuple[int, ...]  # For each axis, the dimension of the statement that indexes it.


@dataclass(frozen=True)
class Statement:
    """What a rule sees. `kind` is `copy`, `fill`, `map`, `reduction` or `product`, and `op` has the body."""

    kind: str
    inputs: tuple[Operand, ...]
    output: Operand
    combiner: str | None  # Of a statement such as `y(i) += ...`.
    threads: int
    arch: str
    op: ir.OpView


REGISTERED: dict[str, Callable[[Statement], str | Declined]] = {}


def register_rule(rule: _Rule, /) -> _Rule:
    """Offer each tile statement to a function before the compiler's own rules. `@via` knows it by its name.

    It gives `texpr.Declined(reason)`, or source text with a `fn` of its own name that takes the statement's inputs and
    then, as a `mut` parameter, its output. Registering a name again replaces its rule.
    """
    name = getattr(rule, "__name__", "")
    if not callable(rule) or not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or name in RULES:
        raise ValueError(f"a rule is a function with a name of its own, not `{name or rule}`")
    inspect.signature(rule).bind(None)
    REGISTERED[name] = rule
    return rule


def apply_rules(function: func.FuncOp) -> None:
    for statement in structured_in(function):
        via = choice_of(statement.op, "via")
        names = [name for name in REGISTERED if via in (None, name)]
        team, is_static = team_of(statement.op), all(operand.type.has_static_shape for operand in statement.operands)
        for name in names:
            with blaming(f"the rule `{name}`"):
                unfit = Declined("a rule takes a team's statements, on tiles of literal extents")
                answer = REGISTERED[name](_seen(statement, team)) if team is not None and is_static else unfit
            if isinstance(answer, str) and team is not None:
                journal.note(statement.op, f"the rule `{name}` carries out the {kind_of(statement)}")
                _expand(statement, team, name, answer)
                break
            if not isinstance(answer, Declined):
                raise error_at(statement.op, f"the rule `{name}` must give source text, or `texpr.Declined(reason)`")
            if via == name:
                raise error_at(statement.op, f"`{name}` cannot carry out this statement", answer.reason)
            journal.note(statement.op, f"the rule `{name}` declines the {kind_of(statement)}: {answer.reason}")


def _seen(statement: Structured, team: ParOp) -> Statement:
    def operand(buffer: ir.Value, dimensions: tuple[int, ...]) -> Operand:
        let = let_of(buffer)
        layout = let.layout_text.value if let is not None and let.layout_text is not None else None
        shape, dtype = tuple(buffer.type.shape), str(dtype_of(buffer.type))
        return Operand(buffer_name(buffer), shape, dtype, str(level_of(buffer)), layout, dimensions)

    *inputs, output = map(operand, statement.operands, statement.maps)
    combiner = statement.combination and str(statement.combination[0])
    arch = target_of(team).name
    return Statement(kind_of(statement), tuple(inputs), output, combiner or None, threads_of(team), arch, statement.op)


def _expand(statement: Structured, team: ParOp, name: str, text: str) -> None:
    """Check the rule's function as a kernel of its own on tensors like the operands, and put its body in place."""
    from texpr_mlir.pipelines.compile import check_module

    types = [f"{dtype_of(operand.type)}{operand.type.shape}" for operand in statement.operands]
    names = [f"x{position}" for position in range(len(types))]
    header = ", ".join(f"{'mut ' * (own == names[-1])}{own}: {type_}" for own, type_ in zip(names, types, strict=True))
    call = f"{name}({', '.join(names)})"
    call = f"@{team.scope} par 1 {{ {call} }}" if team.scope in (Scope.WARP, Scope.WARPGROUP) else call
    source = f"{text}\npub fn {_ENTRY}({header}) {{ @grid @threads({threads_of(team)}) par 1 {{ {call} }} }}"
    file = f"<rule {name}>"
    try:
        checked = check_module(parse_source(source, file, fn=_ENTRY)).module
    except CompileError as failure:
        raise CompileError(failure.diagnostics, {file: source}) from None
    module = parse_module(checked.operation.get_asm(enable_debug_info=True), file)
    [function] = entry_points(module)
    if nested(function, RequireOp):
        raise error_at(statement.op, f"the function of the rule `{name}` cannot add a condition to the launch")
    teams = nested(function, ParOp)[: 1 + (team.scope in (Scope.WARP, Scope.WARPGROUP))]
    mapping = dict(zip(function.arguments, statement.operands, strict=True))
    with before(statement.op):
        for block in (function.entry_block, *(par.body for par in teams)):
            clone_all([op for op in block if op not in teams and not isinstance(op, func.ReturnOp)], mapping)
    statement.op.erase()

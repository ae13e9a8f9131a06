"""Refuse a function that the verifiers accept but the passes do not: one that did not come from our front end."""

from mlir import ir
from mlir.dialects import arith, func, scf

from texpr_mlir.analysis.accesses import accesses_in, accesses_to
from texpr_mlir.analysis.expressions import same
from texpr_mlir.analysis.invariance import is_function_of_sizes
from texpr_mlir.dialect import ops, structured
from texpr_mlir.dialect.attributes import ATTRIBUTES, Form
from texpr_mlir.dialect.buffers import extents_of, root_of, shape_op_of, tensors_behind
from texpr_mlir.dialect.describe import buffer_name, describe
from texpr_mlir.dialect.hints import ASKED, hint_of, hints_of
from texpr_mlir.dialect.places import error_at
from texpr_mlir.dialect.scopes import launch_of, pars_around, team_of
from texpr_mlir.dialect.signature import Role, arguments_of, strides_of
from texpr_mlir.dialect.structured import GenericOp, Structured
from texpr_mlir.dialect.traverse import nested, parent_of, statements
from texpr_mlir.dialect.types import DYNAMIC, is_buffer, is_index
from texpr_mlir.layout.named import check_spelling
from texpr_mlir.transforms.ingest.types import is_scalar

_UPSTREAM = (
    *(func.FuncOp, func.ReturnOp, arith.ConstantOp, GenericOp, structured.YieldOp, structured.IndexOp),
    *(scf.IfOp, scf.WhileOp, scf.YieldOp, scf.ConditionOp),
)
_LOWERED = (ops.FaultWordOp, ops.PlaceOp, ops.ReserveOp, ops.WorkspaceOp, ops.TensorMapOp)
_COLLECTIVE = (ops.ProduceOp, ops.ConsumeOp, ops.DrainOp, ops.RegistersOp)
_IN_GENERIC = (ops.ElemwiseOp, arith.ConstantOp, structured.IndexOp, structured.YieldOp, scf.IfOp, scf.YieldOp)


def validate(function: func.FuncOp) -> None:
    _validate_signature(function)
    for op in nested(function):
        name = op.operation.name
        if isinstance(op, _LOWERED) or not (name.startswith("texpr.") or isinstance(op, _UPSTREAM)):
            raise error_at(op, f"`{name}` is not supported")
        if isinstance(op, arith.ConstantOp | scf.IfOp) and not all(is_scalar(result.type) for result in op.results):
            raise error_at(op, f"`{name}` is supported only on the language's scalar types")
        if isinstance(op, scf.WhileOp) and (len(op.operands) or len(op.results)):
            raise error_at(op, "`scf.while` is supported only when it carries no values")
        if isinstance(op, _COLLECTIVE) and team_of(op) is None:
            raise error_at(op, f"`{name}` must stand in a `grid` or `warpgroup` loop", help="mark the `par` around it")
        if isinstance(op, ops.AlignedOp | ops.AliasOp | ops.MultiprocessorsOp | ops.KernelOp) and pars_around(op):
            raise error_at(op, f"`{name}` must stand in host code")
        if isinstance(op, ops.ShapeOp) and not all(map(is_function_of_sizes, op.dynamic_extents)):
            raise error_at(op, "a shape must depend on the sizes alone")
        if ASKED in op.attributes and not _has_sound_hints(op):
            raise error_at(op, f"`{ASKED}` takes marks, as in `{{pipeline = {{choice = 3, statement = 1}}}}`")
        if isinstance(op, ops.AliasOp):
            _validate_alias(op)
        if isinstance(op, ops.ParOp):
            _validate_scope(op)
        if isinstance(op, GenericOp):
            _validate_structured(op)
        if isinstance(op, ops.KernelOp) and (
            strays := [x for x in statements(op.body) if not isinstance(x, GenericOp | ops.LetOp)]
        ):
            raise error_at(strays[0], "a `@kernel` holds only tile statements, and their `let`s")


def _has_sound_hints(op: ir.OpView) -> bool:
    try:
        marks = [(ATTRIBUTES[name], hint.choice) for name, hint in hints_of(op).items()]
        for _, layout in (mark for mark in marks if mark[0].form is Form.LAYOUT):
            check_spelling(layout)
    except (AttributeError, KeyError, TypeError, ValueError):
        return False
    kinds = {Form.COUNT: int, Form.COUNTS: tuple}
    is_sound = all(mark.is_hint and type(choice) is kinds.get(mark.form, str) for mark, choice in marks)
    return is_sound and (hint_of(op, "pipeline") or 0) >= 0


def _validate_signature(function: func.FuncOp) -> None:
    if function.is_external or len(function.body.blocks) != 1 or function.type.results:
        raise error_at(function, "an entry point needs a body of one block, and no results")
    try:
        arguments = arguments_of(function)
    except (ValueError, TypeError, AttributeError):
        raise error_at(function, "an argument has a wrong `texpr.name`, `texpr.role` or `texpr.from`") from None
    if len({argument.name for argument, _ in arguments}) < len(arguments):
        raise error_at(function, "two arguments have one `texpr.name`")
    for argument, value in arguments:
        type_, origin = value.type, argument.origin
        dense = is_buffer(value) and type_ == ir.MemRefType.get(type_.shape, type_.element_type)
        if not is_scalar(type_.element_type if dense else type_):
            raise error_at(function, f"`{argument.name}` has the type {type_}, which is not supported")
        roles = (Role.EXTENT, Role.SIZE) if is_index(value) else (Role.IN, Role.MUT, Role.OUT) if dense else (Role.IN,)
        if argument.role not in roles:
            raise error_at(function, f"`{argument.name}` of type {type_} cannot have the role `{argument.role}`")
        source = arguments[origin.argument][1] if origin and 0 <= origin.argument < len(arguments) else None
        has_source = origin and source is not None and is_buffer(source) and 0 <= origin.dimension < source.type.rank
        if argument.role is Role.EXTENT and not has_source:
            raise error_at(function, f"`{argument.name}` needs a `texpr.from` that names a dimension of a tensor")
        sizes = {-1 - n for n, (_, own) in enumerate(arguments) if is_index(own)}
        fits = dense and argument.role is not Role.OUT and len(argument.strides) == type_.rank
        if argument.strides and not (fits and all(stride >= 0 or stride in sizes for stride in argument.strides)):
            raise error_at(function, f"`{argument.name}` has a wrong `texpr.strides`")
        if dense and DYNAMIC in type_.shape and shape_op_of(value) is None:
            raise error_at(function, f"`{argument.name}` has dynamic extents, and no `texpr.shape` gives them")
    for argument, value in arguments:
        if argument.role is Role.IN and is_buffer(value):
            for access in accesses_to(value):
                if access.writes:
                    raise error_at(access.op, f"`{argument.name}` is read-only", help="give it the role `mut`")


def _validate_alias(op: ops.AliasOp) -> None:
    """The passes take different roots for different memory."""
    if any(tensor != root_of(tensor) for tensor in op.tensors):
        raise error_at(op, "an alias needs a whole tensor, not a slice")
    if any(map(strides_of, op.tensors)):
        raise error_at(op, "an alias needs a dense tensor, not one with strides of its own")
    tensors = set(tensors_behind(op.result))
    for launch in dict.fromkeys(_kernel_of(access.op) for access in accesses_to(op.result)):
        if not isinstance(launch, ops.KernelOp) and getattr(launch, "scope", None) is None:
            raise error_at(launch, "only a loop that is bound to the grid can use an alias")
        same_memory = [access for access in accesses_in(launch) if tensors.intersection(tensors_behind(access.root))]
        if any(access.writes for access in same_memory) and len({access.root for access in same_memory}) > 1:
            raise error_at(launch, f"this kernel writes `{buffer_name(op.result)}`, and has two names for it")


def _kernel_of(op: ir.OpView) -> ir.OpView:
    return parent if isinstance(parent := parent_of(op), ops.KernelOp) else launch_of(op)


def _validate_scope(par: ops.ParOp) -> None:
    around = [outer.scope for outer in pars_around(par)]
    allowed = {
        ops.Scope.GRID: not around,
        ops.Scope.GRID_THREADS: not around,
        ops.Scope.CLUSTER: not around,
        ops.Scope.BLOCK: around == [ops.Scope.CLUSTER],
        ops.Scope.WARPGROUP: around[:1] in ([ops.Scope.GRID], [ops.Scope.BLOCK]),
        ops.Scope.WARP: team_of(par) is not None and around[0] is not ops.Scope.WARP,
        ops.Scope.THREAD: team_of(par) is not None,
    }
    if not allowed.get(par.scope, True):
        order = "scopes nest as grid (or cluster, then block), warpgroup, warp, thread"
        raise error_at(par, f"a `{par.scope}` loop cannot stand here", order)


def _validate_structured(op: GenericOp) -> None:
    maps = [attribute.value for attribute in op.attributes["indexing_maps"]]
    plain = all(map(is_buffer, op.operands)) and all(map_.is_projected_permutation for map_ in maps)
    if not plain or len(op.outputs) != 1 or not all(is_scalar(o.type.element_type) for o in op.operands):
        raise error_at(
            op, "`linalg.generic` is supported only on buffers, with one output and plain dimensions as maps"
        )
    for inner in nested(op)[1:]:
        if not (isinstance(inner, (*_IN_GENERIC, ops.ViewOp)) or (isinstance(inner, ops.InstructionOp) and inner.pure)):
            raise error_at(inner, f"`{inner.operation.name}` is not supported in the body of `linalg.generic`")
    statement = Structured.of(op)
    extents = statement.extents
    for operand, map_ in zip(statement.operands, statement.maps, strict=True):
        for extent, dimension in zip(extents_of(operand), map_, strict=True):
            if not same(extent, extents[dimension]):
                found, expected = describe(extent), describe(extents[dimension])
                raise error_at(op, f"`{buffer_name(operand)}` has extent {found} where the statement has {expected}")

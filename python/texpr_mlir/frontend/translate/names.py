"""What a name stands for: something local, a const, a tile parameter, a built-in constant or a type."""

from collections.abc import Hashable, Iterable, Sequence

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.errors import CompileError
from texpr_mlir.dialect.ops import MultiprocessorsOp
from texpr_mlir.dialect.types import index_type
from texpr_mlir.frontend import limits
from texpr_mlir.frontend.builder.scalars import Constant, Literal, Scalar, Symbolic, known_number
from texpr_mlir.frontend.builder.symbols import is_uniform
from texpr_mlir.frontend.builder.tensors import Tensor
from texpr_mlir.frontend.syntax import tree
from texpr_mlir.frontend.translate import calls, expressions
from texpr_mlir.frontend.translate.builtins import BUILTINS
from texpr_mlir.frontend.translate.frame import FAULTY, AlreadyReported, Binding, Frame
from texpr_mlir.frontend.translate.program import CONSTANTS, TYPES, unqualified
from texpr_mlir.frontend.translate.statics import Configuration, FunctionName, Static, Word, kind_of
from texpr_mlir.frontend.wording import error, suggestion
from texpr_mlir.layout.named import NAMED


def find(f: Frame, name: str) -> Binding | None:
    binding = f.local(name)
    if binding is None and (setting := f.program.settings.get(name)):
        f.program.check_clear(name, f.b.place)
        binding = _file_setting(f, setting)
    elif binding is None and name in f.survey.divisors:
        if idle := f.survey.idle_divisors.get(name):
            note = "an undefined name that divides an extent is a tile parameter only if the loop's body uses it"
            help = suggestion(name, f.visible_names()) or f"declare it, as `const {name} = 4` or `tile {name} = 64`"
            f.scopes[0][name] = FAULTY
            raise error(idle.place, f"unknown name `{name}`", note, help=help)
        binding = _tile(f, (f.function, name), name, None)
    elif binding is None and unqualified(name) in CONSTANTS:
        binding = Binding(CONSTANTS[unqualified(name)], "a built-in constant")
    elif binding is None and name == "cuda.multiprocessors":
        count = f.b.device_fact(name, lambda: MultiprocessorsOp(index_type()).result)
        binding = Binding(Symbolic(count), "a built-in constant")
    if binding is FAULTY:
        raise AlreadyReported
    return binding


def value_of(f: Frame, name: tree.Name) -> Scalar | Tensor:
    binding = find(f, name.text)
    if binding is not None and isinstance(binding.value, Static):
        raise error(name.place, f"`{name.text}` is {kind_of(binding.value)}, not a value")
    if binding is not None and binding.value is not None and not isinstance(binding.value, DType | Static):
        return binding.value
    if binding is not None or name.text in TYPES:
        raise error(name.place, f"`{name.text}` is a type, not a value", help=f"to convert, write `{name.text}(x)`")
    if name.text in f.program.functions:
        raise error(name.place, f"`{name.text}` is a function, not a value", help=f"call it: `{name.text}(...)`")
    raise unknown(f, name.text, name, CONSTANTS)


def unknown(f: Frame, name: str, at: tree.Node, others: Iterable[str] = (), help: str | None = None) -> CompileError:
    """Also marks the name, so that it is reported once."""
    if f.results and f.results.awaits(name):
        failure = error(at.place, f"the result `{name}` is read before anything is assigned to it")
    elif help is None and name in f.survey.declared | f.survey.undeclared:
        failure = error(
            at.place, f"unknown name `{name}`", "a name lasts from its declaration to the end of that block"
        )
    else:
        failure = error(
            at.place, f"unknown name `{name}`", help=suggestion(name, [*f.visible_names(), *others]) or help
        )
    f.scopes[0][name] = FAULTY
    return failure


def type_named(f: Frame, name: str) -> DType | None:
    local = f.local(name)
    if local is not None and not isinstance(local.value, DType) and name in TYPES:
        return TYPES[name]  # Where only a type can stand, a variable called `half` hides nothing.
    if local is not None or name in f.program.settings:
        binding = find(f, name)
        if binding is not None and isinstance(binding.value, DType):
            return binding.value
    return TYPES.get(unqualified(name))


def static_of(f: Frame, node: tree.Node) -> Static | None:
    """What the node stands for, if that is a word, a configuration or a function."""
    if isinstance(node, tree.Text):
        return Word(node.value)
    if isinstance(node, tree.Record):
        return Configuration(node.marks, f)
    if not isinstance(node, tree.Name | tree.Call):
        return None
    name = node.text if isinstance(node, tree.Name) else node.name
    if f.defines(name):
        value = binding.value if isinstance(node, tree.Name) and (binding := find(f, name)) else None
        return value if isinstance(value, Static) else None
    if name in f.program.functions or name in f.program.externs or unqualified(name) in BUILTINS:
        return function_named(f, name, node) if isinstance(node, tree.Name) else None
    if name not in NAMED:
        return None
    numbers = [str(count_of(f, item, f"`{name}`")) for item in node.arguments] if isinstance(node, tree.Call) else []
    return Word(f"{name}({', '.join(numbers)})" if numbers else name)


def function_named(f: Frame, name: str, use: tree.Node) -> FunctionName:
    f.program.check_clear(name, use.place)
    return FunctionName(name, f.program.functions.get(name) or f.program.externs.get(name))


def count_of(f: Frame, node: tree.Node, taker: str) -> int:
    number = known_number(expressions.scalar(f, node, "a count"))
    if not isinstance(number, int) or not 0 <= number <= limits.TILE:
        raise error(node.place, f"{taker} takes an integer from 0 to {limits.TILE} that is known at build")
    return number


def dtype_of(f: Frame, node: tree.Node) -> DType:
    if isinstance(node, tree.TypeOf):
        return expressions.dtype_of_value(f, node.operand)
    if isinstance(node, tree.Name) and (dtype := type_named(f, node.text)):
        return dtype
    text = tree.spell(node)
    raise error(node.place, f"`{text}` is not a type", help=suggestion(text, TYPES))


def element_type(f: Frame, type_: tree.Type | None) -> DType | None:
    return dtype_of(f, type_.element) if type_ and type_.element else None


def _file_setting(f: Frame, node: tree.Const | tree.Tile) -> Binding:
    """Worked out at its first use, so that the items of a file can stand in any order."""
    build, constants = f.build, f.build.program.constants
    if node in constants:
        return FAULTY if constants[node] is None else Binding(constants[node], "a const")
    if node in build.settings:
        return build.settings[node]
    if node in build.settling:
        raise error(node.place, f"`{node.name}` is defined in terms of itself")
    if len(build.settling) >= limits.NESTING:
        raise error(node.place, f"consts refer to later ones deeper than the limit of {limits.NESTING} levels")
    build.settling.append(node)
    try:
        binding = build.settings[node] = setting(Frame(build, item=node), node)
    except (CompileError, AlreadyReported):
        constants[node] = None
        raise
    finally:
        build.settling.pop()
    if isinstance(binding.value, Literal | Constant | DType):
        constants[node] = binding.value
    return binding


def setting(f: Frame, node: tree.Const | tree.Tile) -> Binding:
    with f.b.at(node.place):
        if isinstance(node, tree.Tile):
            choices = [_tile_choice(f, node.name, expressions.scalar(f, choice, "a tile")) for choice in node.choices]
            return _tile(f, node, node.name, list(dict.fromkeys(choices)))
        if (word := f.program.words.get(node.name)) is not None:
            other = find(f, word) if word != node.name and word in f.program.settings else None
            named = other or static_of(f, tree.Name(node.place, word)) or Word(word)
            return named if isinstance(named, Binding) else Binding(named, "a const")
        if node.name in f.program.defines:
            return Binding(f.program.defines[node.name], "a const")
        if isinstance(node.value, tree.Name) and (dtype := type_named(f, node.value.text)):
            return Binding(dtype, "a const")
        if isinstance(node.value, tree.Call) and calls.is_builtin(f, node.value.name, "typeof"):
            calls.check_arity(node.value, 1)
            return Binding(expressions.dtype_of_value(f, node.value.arguments[0]), "a const")
        if static := static_of(f, node.value):
            return Binding(static, "a const")
        value = expressions.scalar(f, node.value, "a const")
        if known_number(value) is None and not (isinstance(value, Symbolic) and is_uniform(value.poly)):
            raise error(node.value.place, f"the value of `{node.name}` is not known at build")
        if isinstance(value, Literal):  # A literal that does not fit is then reported where the const is used.
            value = Literal(value.number, None, value.is_computed)
        return Binding(value, "a const")


def _tile_choice(f: Frame, name: str, value: Scalar | DType) -> int:
    number = None if isinstance(value, DType) else known_number(value)
    if not isinstance(number, int) or not 1 <= number <= limits.TILE:
        raise f.b.error(f"the tile parameter `{name}` must be an integer from 1 to {limits.TILE}")
    return number


def _tile(f: Frame, key: Hashable, name: str, choices: Sequence[int] | None) -> Binding:
    if key not in f.build.settings:
        if name in f.program.defines:
            choices = [_tile_choice(f, name, f.program.defines[name])]
        f.build.settings[key] = Binding(Symbolic(f.b.tile(name, choices)), "a tile parameter")
    return f.build.settings[key]

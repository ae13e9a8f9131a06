"""Build structured statements from parts of the bodies of others."""

from collections.abc import Callable, Mapping, Sequence

from mlir import ir

from texpr_mlir.analysis.contractions import inputs_behind, ops_behind, reads_behind
from texpr_mlir.dialect import build
from texpr_mlir.dialect.attributes import copy_choices
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.structured import IndexOp, Map, Structured, build_structured
from texpr_mlir.dialect.traverse import clone_all
from texpr_mlir.dialect.types import Index

# A buffer, and the dimension that indexes each of its axes.
Place = tuple[ir.Value, Map]


def index_of(dimension: int) -> ir.Value:
    return IndexOp(dimension).result


def places_of(statement: Structured) -> list[Place]:
    return list(zip(statement.operands, statement.maps, strict=True))


def compute(
    statement: Structured,
    value: ir.Value,
    known: Mapping[ir.Value, ir.Value],
    index_at: Callable[[int], Index] = index_of,
) -> ir.Value:
    """Copy to the insertion point what computes a value of the body from the `known` ones."""
    mapping = dict(known)
    for op in ops_behind(statement, [value], known):
        if isinstance(op, IndexOp):
            mapping[op.result] = build.index(index_at(op.dim.value))
        else:
            clone_all([op], mapping)
    return mapping.get(value, value)


def build_at(places: Sequence[Place], body: Callable[[Mapping[Place, ir.Value]], ir.Value]) -> Structured:
    """The output is last. An input that is named twice is read once."""
    kept = [*dict.fromkeys(place for place in places[:-1] if place != places[-1]), places[-1]]
    operands, maps = zip(*kept, strict=True)
    return build_structured(operands, maps, lambda elements: body(dict(zip(kept, elements, strict=True))))


def name_of_value(statement: Structured, value: ir.Value) -> str:
    """That of the first tensor that a value of the body comes from."""
    gathered = [read.base for read in reads_behind(statement, value)]
    sources = [*gathered[::-1], *(statement.operands[n] for n in inputs_behind(statement, value))]
    return buffer_name(sources[0]) if sources else "factor"


def store_value(statement: Structured, value: ir.Value, target: Place) -> Structured:
    """Build a map that writes a value of the body for each point of the dimensions on which it depends."""
    buffer, order = target
    used = inputs_behind(statement, value)
    places = [(statement.operands[n], tuple(map(order.index, statement.maps[n]))) for n in used]

    def body(elements: Mapping[Place, ir.Value]) -> ir.Value:
        known = {statement.body.arguments[n]: elements[place] for n, place in zip(used, places, strict=True)}
        return compute(statement, value, known, lambda dimension: index_of(order.index(dimension)))

    return build_at([*places, (buffer, tuple(range(len(order))))], body)


def load_values(statement: Structured, sources: Mapping[ir.Value, Place]) -> Structured:
    """Replace a statement by one that reads these values of its body from memory."""
    arguments, own = statement.body.arguments, places_of(statement)
    used = [n for n in inputs_behind(statement, statement.yielded, sources) if n < len(statement.inputs)]
    places = {**sources, **{arguments[n]: own[n] for n in used}}
    output = own[-1]

    def body(elements: list[ir.Value]) -> ir.Value:
        known = dict(zip([*places, arguments[len(statement.inputs)]], elements, strict=True))
        return compute(statement, statement.yielded, known)

    operands, maps = zip(*places.values(), output, strict=True)
    return replace_statement(statement, lambda: build_structured(operands, maps, body))


def replace_statement(old: Structured, build_new: Callable[[], Structured]) -> Structured:
    with ir.InsertionPoint(old.op), old.origin:
        new = build_new()
    copy_choices(old.op, new.op)
    old.op.erase()
    return new


def inline(statement: Structured, producers: Mapping[ir.Value, Structured]) -> Structured:
    """Replace a statement by one that computes its elements of some buffers, by the maps that wrote them whole."""

    def sources_of(place: Place) -> tuple[Structured, dict[int, int], list[Place]]:
        producer = producers[place[0]]
        renamed = dict(zip(producer.maps[-1], place[1], strict=True))
        return producer, renamed, [(b, tuple(renamed[d] for d in map_)) for b, map_ in places_of(producer)[:-1]]

    order: dict[Place, None] = {}  # Each after those that it is computed from.

    def visit(place: Place) -> None:
        if place not in order:
            for source in sources_of(place)[2] if place[0] in producers else ():
                visit(source)
            order[place] = None

    *inputs, output = places_of(statement)
    for place in inputs:
        visit(place)

    def body(given: Mapping[Place, ir.Value]) -> ir.Value:
        elements = dict(given)
        for place in (place for place in order if place[0] in producers):
            producer, renamed, sources = sources_of(place)
            known = dict(zip(producer.body.arguments, [elements[source] for source in sources], strict=False))
            elements[place] = compute(producer, producer.yielded, known, lambda d, to=renamed: index_of(to[d]))  # type: ignore[misc]
        known = dict(zip(statement.body.arguments, [elements[place] for place in (*inputs, output)], strict=True))
        return compute(statement, statement.yielded, known)

    return replace_statement(statement, lambda: build_at([*(p for p in order if p[0] not in producers), output], body))

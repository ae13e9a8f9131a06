"""The choices that a statement, a loop or a `let` carries as `texpr.NAME` attributes, and source spells `@NAME`.

The parser and `texpr eject` both read this table, so a new choice is one row.
"""

from dataclasses import dataclass
from enum import Enum

from mlir import ir

PREFIX = "texpr."

Choice = bool | int | str | tuple[int, ...]


class Form(Enum):
    """What stands in the brackets after the name."""

    FLAG = "nothing"
    COUNT = "an integer"
    COUNTS = "integers"
    WORD = "a name or a string"
    LAYOUT = "a layout"


@dataclass(frozen=True)
class Attribute:
    form: Form
    summary: str
    is_hint: bool = False  # Written in source, it covers all that its statement becomes: see `hints.py`.
    only_on: str | None = None  # The name of the one kind of op that can carry it.

    def suits(self, op: ir.OpView) -> bool:
        return self.only_on in (None, op.operation.name)


ATTRIBUTES = {
    "via": Attribute(Form.WORD, "the instruction that carries out a tile statement", is_hint=True),
    "spread": Attribute(Form.LAYOUT, "which part of a tile statement each thread takes", is_hint=True),
    "pipeline": Attribute(Form.COUNT, "how many steps' tiles are in flight", is_hint=True),
    "tile": Attribute(Form.COUNTS, "the rows, columns and depth of a product's tile", is_hint=True),
    "timed": Attribute(Form.WORD, "a region of the profile", is_hint=True),
    "vectorize": Attribute(Form.FLAG, "a loop whose accesses are made 16 bytes at a time", only_on="texpr.par"),
    "unroll": Attribute(Form.FLAG, "a loop to unroll, once its bounds are literals"),
    "manual": Attribute(Form.FLAG, "a buffer that gets no automatic barriers", only_on="texpr.let"),
    "resident": Attribute(Form.COUNT, "how many blocks must fit a multiprocessor's registers", only_on="texpr.par"),
    "tiled": Attribute(Form.FLAG, "a kernel of statements that is for the tiler", only_on="texpr.kernel"),
    "ragged": Attribute(Form.COUNT, "the number of a `par` with extents from data, and of the loops that stand for it"),
    "sliced": Attribute(Form.COUNT, "the axis along which a map ends where a slice does", only_on="texpr.tensor_map"),
    "warps": Attribute(Form.COUNT, "how many warps compute each tile of a tile kernel", only_on="texpr.par"),
    "teams": Attribute(Form.COUNT, "how many sets of those warps take tiles in turn", only_on="texpr.par"),
    "share": Attribute(Form.COUNT, "how many blocks, in neighbouring rows, share their loads", only_on="texpr.par"),
    "split": Attribute(Form.COUNT, "how many blocks share the steps of each tile", only_on="texpr.par"),
    "variants": Attribute(Form.COUNT, "1 where a tile kernel needs no copy for aligned tensors", only_on="texpr.par"),
    "engine": Attribute(Form.FLAG, "a tile kernel whose rings the copy engine fills", only_on="texpr.par"),
    "roles": Attribute(
        Form.FLAG, "a tile kernel in which one warpgroup is to load for the others", only_on="texpr.par"
    ),
    "multicast": Attribute(Form.FLAG, "a load that all the blocks of a cluster make alike, and so share"),
    "skip": Attribute(Form.FLAG, "steps over a slot that another warpgroup takes", only_on="texpr.consume"),
    "detach": Attribute(
        Form.FLAG,
        "leaves its products running, and holds its slot, until the `drain` of its rings",
        only_on="texpr.consume",
    ),
    "staged": Attribute(Form.COUNTS, "a function that runs in stages", only_on="func.func"),
    "invariant": Attribute(Form.FLAG, "a function whose sums keep one order for any batch", only_on="func.func"),
    "rows": Attribute(Form.COUNTS, "each argument and axis that `invariant` names", only_on="func.func"),
    "differentiable": Attribute(Form.WORD, "the parameters for which its siblings give gradients", only_on="func.func"),
    "tf32": Attribute(Form.FLAG, "a function whose `f32` products may use TF32", only_on="func.func"),
    "fast_accum": Attribute(Form.FLAG, "a function whose `f8` sums may stay in the tensor cores", only_on="func.func"),
}


# Those of a tile kernel's grid, and what each is if it is left out.
TILE_MARKS = {"warps": 0, "teams": 1, "share": 1, "split": 1, "pipeline": 0, "variants": 0}


def choice_of(op: ir.OpView, name: str) -> Choice | None:
    assert name in ATTRIBUTES
    return choice_in(op.attributes[PREFIX + name]) if PREFIX + name in op.attributes else None


def choice_in(attribute: ir.Attribute) -> Choice:
    if isinstance(attribute, ir.DenseI64ArrayAttr):
        return tuple(attribute)
    return True if isinstance(attribute, ir.UnitAttr) else attribute.value


def set_choice(op: ir.OpView, name: str, choice: Choice = True) -> None:
    assert name in ATTRIBUTES
    op.attributes[PREFIX + name] = attribute_for(choice)


def attribute_for(choice: Choice) -> ir.Attribute:
    if choice is True:
        return ir.UnitAttr.get()
    if isinstance(choice, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), choice)
    return ir.StringAttr.get(choice) if isinstance(choice, str) else ir.DenseI64ArrayAttr.get(list(choice))


def copy_choices(source: ir.OpView, target: ir.OpView) -> None:
    """For an op that is built again in another's place."""
    for name in source.attributes:
        if name.startswith(PREFIX):
            target.attributes[name] = source.attributes[name]

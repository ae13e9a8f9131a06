"""The passes from named ops and upstream MLIR to the loops that the checks take. Most programs need none of them."""

from collections.abc import Collection

from texpr_mlir.pipelines.driver import Pass
from texpr_mlir.transforms.ingest.bufferise import bufferise
from texpr_mlir.transforms.ingest.check_types import check_types
from texpr_mlir.transforms.ingest.convert_scalars import convert_scalars
from texpr_mlir.transforms.ingest.inline_calls import inline_calls
from texpr_mlir.transforms.named.named_to_loops import named_to_loops
from texpr_mlir.transforms.named.simplify_named import simplify_named

INLINE: tuple[Pass, ...] = (inline_calls, "symbol-dce", check_types)

# These also fold whatever they meet, so they are kept from modules that have nothing for them.
GENERALISE: tuple[Pass, ...] = ("convert-elementwise-to-linalg", "linalg-generalize-named-ops")

EXPAND: tuple[Pass, ...] = (
    simplify_named,  # While tensors are still values.
    convert_scalars,
    bufferise,  # After convert_scalars: it reads extents and reductions in our own ops.
    named_to_loops,
)

PREPARE: tuple[Pass, ...] = (*INLINE, *GENERALISE, *EXPAND)


def steps_for(names: Collection[str]) -> tuple[Pass, ...]:
    """For a module that has these ops besides our own loops and scalars."""
    return PREPARE if any(name.startswith(("linalg.", "arith.", "math.")) for name in names) else (*INLINE, *EXPAND)

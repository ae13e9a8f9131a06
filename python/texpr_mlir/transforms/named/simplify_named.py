"""Apply the algebra of named ops: fold transpositions, move scalings, and reassociate chains of products.

%t = texpr.transpose ins(%a)
%p = texpr.matmul ins(%t, %b)     =>    %w = texpr.matvec ins(%b, %v)
%y = texpr.matvec ins(%p, %v)           %y = texpr.vecmat ins(%w, %a)
"""

from mlir.dialects import func

from texpr_mlir.transforms.named.memory import erase_dead
from texpr_mlir.transforms.named.patterns import apply_once
from texpr_mlir.transforms.named.permutations import (
    drop_copy,
    raise_copy,
    read_through_permutation,
    write_through_permutation,
)
from texpr_mlir.transforms.named.products import move_scaling_off_operand, reassociate, scale_smaller_operand

_PATTERNS = (
    raise_copy,
    drop_copy,
    read_through_permutation,
    write_through_permutation,
    scale_smaller_operand,
    move_scaling_off_operand,
    reassociate,
)


def simplify_named(function: func.FuncOp) -> None:
    # Each pattern removes a copy or saves multiplications, so this ends.
    while apply_once(function, _PATTERNS):
        erase_dead(function)

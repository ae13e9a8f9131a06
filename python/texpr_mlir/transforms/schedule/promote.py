"""Copy the operands of a product into tiles, which will go to shared memory, since many threads read each element.

                                            %at = texpr.let : memref<128x64xbf16>
t(i, j) += a[...](i, k) * bt(k, j)    =>    at(i, k) = a[...](i, k)
                                            t(i, j) += at(i, k) * bt(k, j)
"""

import math

from mlir.dialects import func

from texpr_mlir.dialect import build
from texpr_mlir.dialect.buffers import let_of
from texpr_mlir.dialect.describe import buffer_name
from texpr_mlir.dialect.scopes import pars_around, target_of
from texpr_mlir.dialect.structured import build_copy
from texpr_mlir.dialect.types import dtype_of
from texpr_mlir.transforms.products import tile_products
from texpr_mlir.transforms.rewriting import before

_SHARE_OF_MEMORY = 1 / 3  # For one operand.


def promote(function: func.FuncOp) -> None:
    for product in tile_products(function):
        op = product.statement.op
        for position, operand in enumerate(product.statement.inputs):
            if not operand.type.has_static_shape or ((let := let_of(operand)) is not None and pars_around(let)):
                continue
            size_bytes = math.prod(operand.type.shape) * dtype_of(operand.type).size_bytes
            if size_bytes <= target_of(op).shared_bytes * _SHARE_OF_MEMORY:
                with before(op):
                    tile = build.let(operand.type.shape, operand.type.element_type, f"{buffer_name(operand)}_tile")
                    build_copy(operand, tile)
                op.operands[position] = tile

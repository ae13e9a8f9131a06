"""Say which kernels of tiles some statements make."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from mlir import ir

from texpr_mlir.dialect.structured import Structured
from texpr_mlir.transforms.products.chain_shapes import choose_schedule
from texpr_mlir.transforms.products.chains import Chain, keys_of, read_chains
from texpr_mlir.transforms.products.dimensions import with_unit_row
from texpr_mlir.transforms.products.laws import with_narrow_products
from texpr_mlir.transforms.products.regions import Region, Unfit, read_region
from texpr_mlir.transforms.products.results import Products, read_products
from texpr_mlir.transforms.terms.algebra import totals_in


def kernels_of(
    statements: Sequence[Structured], private: Collection[ir.Value], op: ir.OpView
) -> list[Products | Chain | Region]:
    """In order. A `Region` has no product left. It builds what they use at the insertion point. Raises `Unfit`."""
    region = with_narrow_products(with_unit_row(read_region(statements, private, op)))
    keys = keys_of(region)
    if not region.stores:
        return []
    if not keys or any(totals_in(region.roots)[0].dimensions <= set(store.dimensions) for store in region.stores):
        return [read_products(region)]
    if sum(total.detail.dimensions in keys for total in totals_in(region.roots)) == 1:
        with suppress(Unfit):  # One reduction of short rows is an epilogue like any other.
            return [read_products(region)]
    kernels = read_chains(region)
    for chain in (kernel for kernel in kernels if isinstance(kernel, Chain)):
        choose_schedule(chain)
    return list(kernels)

"""Replace each kernel that has a product in it by tile kernels, under the guards of their variants.

    texpr.kernel {                        texpr.par grid (%row, %column) in (cdiv(M, 128), cdiv(N, 256)) {
      t(i, j) += a(i, k) * b(k, j)   =>     texpr.seq %k { at = a[...]; bt = b[...]; t(i, j) += at(i, k) * bt(k, j) }
      c(i, j) = f(t(i, j))                  c[%row * 128 for 128 pad, %column * 256 for 256 pad] = f(t)
    } {texpr.tiled}                       }

Copies, and sums of parts, go into kernels of their own, which have no threads yet.
"""

from mlir.dialects import func

from texpr_mlir.dialect.attributes import choice_of
from texpr_mlir.dialect.ops import KernelOp
from texpr_mlir.dialect.structured import structured_in
from texpr_mlir.dialect.traverse import clone_all, erase_unused, nested
from texpr_mlir.transforms.edits.kernels import expand_kernel, own_buffers
from texpr_mlir.transforms.edits.rewriting import before
from texpr_mlir.transforms.group.fuse import grouped
from texpr_mlir.transforms.products.chain_variants import build_chain
from texpr_mlir.transforms.products.chains import Chain
from texpr_mlir.transforms.products.kernels import kernels_of
from texpr_mlir.transforms.products.regions import Region, write_statements
from texpr_mlir.transforms.products.results import Products
from texpr_mlir.transforms.products.variants import build_products


def tile_products(function: func.FuncOp) -> None:
    for kernel in [kernel for kernel in nested(function, KernelOp) if choice_of(kernel, "tiled")]:
        with before(kernel):
            for found in kernels_of(structured_in(kernel), own_buffers(kernel), kernel):
                _build(found, kernel)
        kernel.erase()
    erase_unused(function)


def _build(found: Products | Chain | Region, kernel: KernelOp) -> None:
    if isinstance(found, Chain):
        build_chain(found)
    elif isinstance(found, Products):
        build_products(found, lambda: _plainly(kernel, has_threads=not found.batch))
    else:
        with grouped():
            write_statements(found.terms, found.extents, found.stores)


def _plainly(kernel: KernelOp, *, has_threads: bool = False) -> None:
    """With no batch, only empty or vast images are not worth tiles, and for those the plain loops will do."""
    with grouped() as kernels:
        clone_all(list(kernel.body), {})
    for own in kernels if has_threads else ():
        if len({len(statement.parallel) for statement in structured_in(own)}) == 1:
            expand_kernel(own)

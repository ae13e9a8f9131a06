"""Recognise a gather of a convolution's patches, in the form that the copy engine's im2col mode has.

    pad(x(m / Q / P, 2 * (m / Q % P) + r - 1, 2 * (m % Q) + s - 1, c), 0)

One dimension, `m`, counts pixels through a batch of images, and another runs along the channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from texpr_mlir.analysis.expressions import Apply, Dimension, leaves, poly_of
from texpr_mlir.analysis.poly import Poly
from texpr_mlir.dialect.buffers import extents_of, root_of
from texpr_mlir.dialect.ops import Kind


@dataclass(frozen=True)
class ImageAxis:
    """Along it, pixel `p` reads `step * p + offset`."""

    step: int
    offset: Poly
    pixels: Poly
    extent: Poly  # Of the image.

    def upper(self, lower: int) -> Poly:
        """How far beyond the image's last element a walk ends that starts at `lower`."""
        return (self.pixels - 1) * self.step + lower + 1 - self.extent


@dataclass(frozen=True, eq=False)
class Patches:
    images: ir.Value
    first_pixel: Poly
    first_channel: Poly
    axes: tuple[ImageAxis, ...]


def as_patches(images: ir.Value, subscripts: Sequence[Poly], pixel: int, channel: int) -> Patches | None:
    """For a read that gives zeros beyond the images. `pixel` and `channel` are dimensions in its subscripts."""
    if images != root_of(images) or len(subscripts) < 3:
        return None
    own = {Dimension(pixel), Dimension(channel)}
    image, *middle, last = subscripts
    axes, count, counted = list[ImageAxis](), None, None
    for index, extent in zip(middle[::-1], extents_of(images)[-2:0:-1], strict=True):
        digit = next((atom for atom in index.atoms() if own & set(leaves(Poly.atom(atom)))), None)
        if not isinstance(digit, Apply) or digit.kind is not Kind.REM or count not in (None, digit.left):
            return None
        step, counted = index.coefficient(digit), counted or digit.left
        if step is None or step < 1:
            return None
        axes.insert(0, ImageAxis(step, index - Poly.atom(digit) * step, digit.right, poly_of(extent)))
        count = Poly.atom(Apply(Kind.DIV, digit.left, digit.right))
    assert counted is not None
    firsts = counted - Poly.atom(Dimension(pixel)), last - Poly.atom(Dimension(channel))
    rest = [*firsts, *(poly for axis in axes for poly in (axis.offset, axis.pixels))]
    if image != count or any(own & set(leaves(poly)) for poly in rest):
        return None
    return Patches(images, *firsts, tuple(axes))

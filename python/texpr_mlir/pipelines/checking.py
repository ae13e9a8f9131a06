"""The passes that judge a program. What comes out is what the reference runs."""

from texpr_mlir.pipelines.driver import Pass
from texpr_mlir.transforms.check.bound_slices import bound_slices
from texpr_mlir.transforms.check.check_bounds import check_bounds
from texpr_mlir.transforms.check.check_races import check_races
from texpr_mlir.transforms.check.check_rows import check_rows
from texpr_mlir.transforms.check.check_storage import check_storage
from texpr_mlir.transforms.check.choose_tiles import choose_tiles
from texpr_mlir.transforms.check.cut_stages import cut_stages
from texpr_mlir.transforms.check.hoist_requirements import hoist_requirements
from texpr_mlir.transforms.check.mask_overhang import mask_overhang
from texpr_mlir.transforms.check.validate import validate
from texpr_mlir.transforms.check.validate_instructions import validate_instructions
from texpr_mlir.transforms.normalise.fold_constants import fold_constants

CHECK: tuple[Pass, ...] = (
    validate,
    validate_instructions,
    choose_tiles,
    hoist_requirements,  # Before the proofs, which rely on them.
    check_rows,  # Before the passes that add tests of the indices.
    bound_slices,
    check_bounds,
    mask_overhang,  # After check_bounds, which marks the subscripts that it forgave.
    check_races,  # After both: iterations cannot meet in a write that is dropped.
    fold_constants,  # After check_bounds, which must still see a `tiles` of two constants.
    cut_stages,  # After the proofs, so that they see a size and the conditions on it with no branch around them.
    check_storage,  # After cut_stages, which makes arguments of some tensors.
)

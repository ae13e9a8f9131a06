"""What `texpr_mlir` offers to Python."""

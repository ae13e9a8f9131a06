"""What the build generates from TableGen, and the shims that it expects beside it."""

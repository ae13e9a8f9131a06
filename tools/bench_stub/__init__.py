"""The time that a stub itself spends on a launch."""

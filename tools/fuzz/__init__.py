"""Look for wrong answers and crashes with generated programs and mutated sources."""

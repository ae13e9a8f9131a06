"""The project's test programs on a real GPU, plainly and under compute-sanitizer."""

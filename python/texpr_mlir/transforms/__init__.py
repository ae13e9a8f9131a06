"""The passes: one to a file, in a folder for each stage. `pipelines/passes.py` gives their order."""

"""The passes: one to a file, in a folder for each stage. `pipelines` gives their order."""

"""What is kept on the disk: manifests, bundles' folders and their libraries, the cache and timelines. No MLIR."""

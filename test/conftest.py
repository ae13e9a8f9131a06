"""What holds for every test."""

import os

os.environ["TEXPR_CACHE_DIR"] = ""  # None reads or fills the user's cache of compiled programs.

collect_ignore = ["python/runtime/gpu_array_calls.py"]  # A program that a test runs on the stand-in driver.

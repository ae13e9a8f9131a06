"""What holds for every test."""

import gc
import os

os.environ["TEXPR_CACHE_DIR"] = ""  # None reads or fills the user's cache of compiled programs.
gc.set_threshold(100_000)  # As the `texpr` command does. It saves a tenth of the time.

collect_ignore = ["python/runtime/gpu_array_calls.py"]  # A program that a test runs on the stand-in driver.

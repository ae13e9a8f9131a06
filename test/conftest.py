"""No test reads or fills the user's cache of compiled programs."""

import os

os.environ["TEXPR_CACHE_DIR"] = ""

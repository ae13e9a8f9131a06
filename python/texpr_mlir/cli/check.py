"""`texpr check`."""

import importlib
import sys
from argparse import Namespace
from types import ModuleType
from typing import Any


class _OnDemand(ModuleType):
    """Stands for a module until something is asked of it."""

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def execute(flags: Namespace) -> int:
    # MLIR's bindings import NumPy, which takes a sixth of the time of a check, and which few checks use.
    sys.modules.setdefault("numpy", _OnDemand("numpy"))
    from texpr_mlir.cli.programs import check_file

    compilation = check_file(flags)
    for signature in map(compilation.signature, compilation.names):
        print(signature)
        for condition in signature.conditions:
            print(f"    require {condition}")
    return 0

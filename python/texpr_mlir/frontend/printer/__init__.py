"""Print a schedule in canonical form as source that the front end reads back op for op."""

from texpr_mlir.frontend.printer.statements import print_schedules

__all__ = ["print_schedules"]

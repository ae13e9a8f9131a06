"""The instructions by which the front end asks for gradients. `transforms/gradients/` leaves none of them.

| Name | Operands | Meaning |
|---|---|---|
| `grad` | a loss of rank 0, tensors, and as many results | writes the gradients |
| `differentiable` | parameters, which its text names | ends a function that is to become a forward and a backward one |
| `posing` | a scalar and a model | the scalar, with the derivative of the model |
| `derivative` | | the condition of an `scf.if` that holds a function's own derivative, and never runs |
| `seeds` | that function's results, and a tensor for the gradient of each | starts the derivative |
| `gives` | its arguments, and the gradient of each | ends the derivative |
"""

from mlir import ir

from texpr_mlir.dialect.ops import InstructionOp
from texpr_mlir.dialect.traverse import nested

GRAD, DIFFERENTIABLE, POSING = "grad", "differentiable", "posing"
DERIVATIVE, SEEDS, GIVES = "derivative", "seeds", "gives"
FORWARD, BACKWARD = "_forward", "_backward"  # After the name of a `@differentiable` function.


def is_call(op: ir.OpView | None, *names: str) -> bool:
    return isinstance(op, InstructionOp) and op.callee.value in names


def asks_for_gradients(op: ir.OpView) -> bool:
    return any(is_call(call, GRAD, DIFFERENTIABLE) for call in nested(op, InstructionOp))

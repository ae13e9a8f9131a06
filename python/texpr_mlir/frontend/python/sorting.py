"""`sort`, `argsort` and `topk`, along the last axis of the builder's values or of NumPy's arrays."""

from typing import Any

from texpr_mlir.frontend.python import terms
from texpr_mlir.frontend.python.comprehensions import call_node, result_of
from texpr_mlir.frontend.python.places import here
from texpr_mlir.frontend.python.trace import current
from texpr_mlir.frontend.python.values import Value, term_of
from texpr_mlir.frontend.syntax import tree


def sort(x: Any) -> Any:
    """Ascending, with NaN last."""
    if isinstance(x, Value):
        return result_of(call_node("texpr.sort", [term_of(x)]), len(x.shape))
    import numpy as np

    return np.take_along_axis(np.asarray(x), argsort(x), -1)


def argsort(x: Any) -> Any:
    """The positions, as `i32`, from which `sort` takes its elements. Equal ones keep their order."""
    if isinstance(x, Value):
        return result_of(call_node("texpr.argsort", [term_of(x)]), len(x.shape))
    import numpy as np

    return np.argsort(x, kind="stable").astype(np.int32)


def topk(x: Any, k: Any) -> tuple[Any, Any]:
    """The `k` largest, descending with NaN first, and their positions. Equal ones keep their order."""
    if not isinstance(x, Value):
        import numpy as np

        x = np.asarray(x)
        if not 0 <= k <= x.shape[-1]:
            raise ValueError("`topk` takes at most as many elements as a row has")
        places = (x.shape[-1] - 1 - argsort(x[..., ::-1]))[..., ::-1][..., :k]
        return np.take_along_axis(x, places, -1), places
    trace, call = current("`topk`"), call_node("texpr.topk", [term_of(x), term_of(k)])
    names = [trace.unique(name) for name in ("values", "places")]
    trace.add(tree.LetSeveral(here(), tuple(tree.Name(here(), name) for name in names), call))
    values, places = (trace.name(name, has_memory=True) for name in names)
    for term in (values, places):
        term.shape = terms.extents(term, len(x.shape))
    return Value(values), Value(places)

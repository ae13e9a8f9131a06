"""Compare the gradients of some statements with PyTorch's, on the reference."""

import numpy as np

from texpr_mlir.base.dtypes import DType
from texpr_mlir.base.source import Source
from texpr_mlir.bundle.compilation import Compilation, parse_module
from texpr_mlir.runtime.values import convert_arguments


def checked(source, fn=None, file="test.texpr", **defines):
    text = Source(str(file), source)
    return Compilation(parse_module(text, fn, defines, DType.F64), text, fn)


def run(compilation, name=None, /, **arguments):
    name = name or compilation.names[0]
    signature = compilation.signature(name)
    with np.errstate(all="ignore"):
        given = convert_arguments(signature, {p.name: arguments[p.name] for p in signature.parameters})
        return compilation.run_reference(name, given)


def source_of(body, arrays, rank, items=""):
    """The statements make `y`. Each dimension is a size of its own, named for its length."""
    kinds = {"f": "f64", "i": "i32", "b": "bool"}
    types = {name: f"{kinds[a.dtype.kind]}[{', '.join(f'N{n}' for n in a.shape)}]" for name, a in arrays.items()}
    floats, at = (
        [name for name in arrays if name != "d_y" and types[name][0] == "f"],
        ", ".join(f"i{axis}" for axis in range(rank)),
    )
    return f"""import "texpr/nn.texpr"
        {items}
        pub fn f({", ".join(f"{name}: {own}" for name, own in types.items())}):
                ({", ".join(f"d_{name}: {types[name]}" for name in floats)}) {{
            {body}
            loss() +=! y({at}) * d_y({at})
            return grad(loss, {", ".join(floats)})
        }}"""


def agrees(body, peer, items="", **shapes):
    """Each of the `shapes` is a tuple, for normal values, or else an array. Gives the program."""
    import torch

    random = np.random.default_rng(0)
    arrays = {
        name: random.standard_normal(own) if type(own) is tuple else np.array(own) for name, own in shapes.items()
    }
    tensors = {name: torch.tensor(array, requires_grad=array.dtype.kind == "f") for name, array in arrays.items()}
    y = peer(**tensors)
    arrays["d_y"] = random.standard_normal(tuple(y.shape))
    y.backward(torch.tensor(arrays["d_y"]))
    compilation = checked(source_of(body, arrays, y.dim(), items))
    for name, found in run(compilation, **arrays).items():
        expected = tensors[name.removeprefix("d_")].grad
        np.testing.assert_allclose(found, 0 if expected is None else expected, rtol=1e-9, atol=1e-11, err_msg=name)
    return compilation

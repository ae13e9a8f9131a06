"""Write a transformer's layer in the ops and forms that PyTorch's exporter to `linalg` uses."""

import itertools


class Exporter:
    """A value is its name and its shape."""

    def __init__(self, dtype):
        self.dtype, self.lines, self._numbers = dtype, [], itertools.count()

    def type(self, shape, dtype=None):
        return f"tensor<{''.join(f'{n}x' for n in shape)}{dtype or self.dtype}>"

    def op(self, text, shape=None):
        self.lines.append(f"{(name := f'%v{next(self._numbers)}')} = {text}")
        return name, shape

    def filled(self, shape, number="0.0", dtype=None):
        scalar, type_ = self.op(f"arith.constant {number} : {dtype or self.dtype}")[0], self.type(shape, dtype)
        empty = self.op(f"tensor.empty() : {type_}")[0]
        return self.op(f"linalg.fill ins({scalar} : {dtype or self.dtype}) outs({empty} : {type_}) -> {type_}", shape)

    def ins(self, *values):
        return f"ins({', '.join(name for name, _ in values)} : {', '.join(self.type(shape) for _, shape in values)})"

    def maps(self, shapes, whole, reduces=False):
        names = [f"d{n}" for n in range(len(whole))]
        axes = [
            [d if n == m else "0" for d, n, m in zip(names[-len(s) :], s, whole[-len(s) :], strict=True)]
            for s in shapes
        ]
        if reduces and len(shapes[-1]) < len(whole):
            axes[1:] = [names[:-1]] * (len(shapes) - 1)
        maps = ", ".join(f"affine_map<({', '.join(names)}) -> ({', '.join(own)})>" for own in axes)
        kinds = ", ".join(['"parallel"'] * (len(whole) - reduces) + ['"reduction"'] * reduces)
        return f"{{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"

    def generic(self, body, *values, out=None):
        """`body` has `T` for the type, and `%a`, `%b` and `%old` for the elements. With `out` it reduces."""
        name, shape = out or self.op(f"tensor.empty() : {self.type(values[0][1])}", values[0][1])
        maps = self.maps([*(own for _, own in values), shape], values[0][1], out is not None)
        block = ", ".join(f"%{x}: T" for x in (*"ab"[: len(values)], "old"))
        region = f"^bb0({block}):\n{body} : T\nlinalg.yield %r : T".replace("T", self.dtype)
        head = f"{maps} {self.ins(*values)} outs({name} : {self.type(shape)})"
        return self.op(
            f"linalg.generic {head} {{\n{region}\n}} -> {self.type(shape)}",
            shape,
        )

    def binary(self, name, a, b):
        return self.generic(f"%r = arith.{name} %a, %b", a, b)

    def scaled(self, name, a, number):
        return self.generic(f"%k = arith.constant {number:e} : T\n%r = arith.{name} %a, %k", a)

    def total(self, a):
        return self.generic("%r = arith.addf %a, %old", a, out=self.filled((*a[1][:-1], 1)))

    def reshaped(self, a, groups, shape):
        types = f"{self.type(a[1])} into {self.type(shape)}"
        if len(shape) < len(a[1]):
            return self.op(f"tensor.collapse_shape {a[0]} {groups} : {types}", shape)
        return self.op(f"tensor.expand_shape {a[0]} {groups} output_shape {list(shape)} : {types}", shape)

    def transposed(self, a, order):
        shape = tuple(a[1][axis] for axis in order)
        empty = self.op(f"tensor.empty() : {self.type(shape)}")[0]
        return self.op(
            f"linalg.transpose {self.ins(a)} outs({empty} : {self.type(shape)}) permutation = {order}", shape
        )

    def product(self, a, b):
        shape, name = (*a[1][:-1], b[1][-1]), "batch_matmul" if len(a[1]) == 3 else "matmul"
        wide = self.type(shape, "f32")
        sums = self.op(
            f"linalg.{name} {self.ins(a, b)} outs({self.filled(shape, dtype='f32')[0]} : {wide}) -> {wide}", shape
        )
        return sums if self.dtype == "f32" else self.op(f"arith.truncf {sums[0]} : {wide} to {self.type(shape)}", shape)

    def linear(self, x, weight, bias):
        batch, tokens, width = x[1]
        rows = self.product(self.reshaped(x, [[0, 1], [2]], (batch * tokens, width)), self.transposed(weight, [1, 0]))
        return self.reshaped(self.binary("addf", rows, bias), [[0, 1], [2]], (batch, tokens, weight[1][0]))

    def softmax(self, x):
        rows = x[1][:-1]
        lowest = {"f32": "0xFF800000", "bf16": "0xFF80"}[self.dtype]
        starts, types = (
            (self.filled(rows, lowest), self.filled(rows, 0, "i64")),
            f"{self.type(rows)}, {self.type(rows, 'i64')}",
        )
        region = f"""^bb0(%a: T, %best: T, %at: i64):
            %i = linalg.index {len(rows)} : index
            %here = arith.index_cast %i : index to i64
            %new = arith.maximumf %a, %best : T
            %wins = arith.cmpf ogt, %a, %best : T
            %place = arith.select %wins, %here, %at : i64
            linalg.yield %new, %place : T, i64""".replace("T", self.dtype)
        head = (
            f"{self.maps([x[1], rows, rows], x[1], True)} {self.ins(x)} outs({starts[0][0]}, {starts[1][0]} : {types})"
        )
        self.lines.append(f"%peak:2 = linalg.generic {head} {{\n{region}\n}} -> ({types})")
        peak = self.reshaped(("%peak#0", rows), [[0], [1], [2, 3]], (*rows, 1))
        weights = self.generic("%r = math.exp %a", self.binary("subf", x, peak))
        return self.binary("divf", weights, self.total(weights))

    def norm(self, x):
        centred = self.binary("subf", x, self.scaled("divf", self.total(x), x[1][-1]))
        variance = self.scaled("divf", self.total(self.binary("mulf", centred, centred)), x[1][-1])
        return self.binary("mulf", centred, self.generic("%r = math.rsqrt %a", self.scaled("addf", variance, 1e-5)))


def layer(batch, tokens, heads, depth, dtype):
    """Attention and a norm. Its arguments are `x`, a mask to add, and four weights, which share one bias."""
    e, width = Exporter(dtype), heads * depth
    shapes = [(batch, tokens, width), (batch, 1, 1, tokens), (width,), *[(width, width)] * 4]
    x, mask, bias, *weights = given = [(f"%arg{n}", shape) for n, shape in enumerate(shapes)]

    def by_heads(weight, order):
        split = e.reshaped(e.linear(x, weight, bias), [[0], [1], [2, 3]], (batch, tokens, heads, depth))
        turned = e.transposed(split, order)
        return e.reshaped(turned, [[0, 1], [2], [3]], (batch * heads, *turned[1][2:]))

    q, k, v = by_heads(weights[0], [0, 2, 1, 3]), by_heads(weights[1], [0, 2, 3, 1]), by_heads(weights[2], [0, 2, 1, 3])
    scores = e.reshaped(e.product(q, k), [[0, 1], [2], [3]], (batch, heads, tokens, tokens))
    shares = e.softmax(e.binary("addf", e.scaled("mulf", scores, depth**-0.5), mask))
    mixed = e.product(e.reshaped(shares, [[0, 1], [2], [3]], (batch * heads, tokens, tokens)), v)
    turned = e.transposed(e.reshaped(mixed, [[0, 1], [2], [3]], (batch, heads, tokens, depth)), [0, 2, 1, 3])
    y = e.norm(e.binary("addf", e.linear(e.reshaped(turned, [[0], [1], [2, 3]], x[1]), weights[3], bias), x))
    header = f"func.func @layer({', '.join(f'{name}: {e.type(shape)}' for name, shape in given)}) -> {e.type(x[1])} {{"
    return "\n".join([header, *e.lines, f"return {y[0]} : {e.type(x[1])}", "}"]), shapes

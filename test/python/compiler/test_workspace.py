"""`workspace_bytes` serves all smaller shapes, and is not much more than they need."""

import itertools
from random import Random

import pytest

import texpr_mlir as texpr
from case import EXAMPLES_FOLDER

PRODUCT = "pub fn f(a: bf16[M, K], b: bf16[N, K]): bf16[M, N] {{ {}\n c(m, n) +=! a(m, k) * b(n, k) }}"
MIB = 2**20


def figures_of(source, *arguments, **options):
    """A function from the sizes to the exact bytes and the safe ones."""
    program = texpr.compile(source, *arguments, **{"arch": "sm_90a"} | options)
    library, entries = program.library, sum(parameter.shape_entries for parameter in program.signature.parameters)

    def figures(*sizes):
        shapes = library.input_shapes(sizes, entries)
        return library.workspace_exact(shapes), library.workspace_bytes(shapes)

    return figures


def assert_rises(figures, largest, pairs=400):
    random, most = Random(0), 0

    def up_to(size):
        drawn = int((size + 1) ** random.random())
        return random.choice([size, min(drawn, size), drawn // 8 * 8, size - bool(size), 0 if size < 9 else size])

    for _ in range(pairs):
        larger = list(map(up_to, largest))
        (exact, safe), (_, safe_for_larger) = figures(*(smaller := list(map(up_to, larger)))), figures(*larger)
        assert exact <= safe <= safe_for_larger, (smaller, larger)
        most = max(most, exact)
    return most


def test_a_workspace_for_the_largest_batch_serves_a_small_one():
    figures = figures_of(PRODUCT.format(""), defines={"N": 1024, "K": 8192})
    assert (figures(256)[0], figures(4096)[0]) == (8 * MIB, 0)
    assert 8 * MIB <= figures(4096)[1] == figures(2**24)[1] < 9 * MIB
    assert_rises(figures, [4096])


def test_padded_copies_count_unless_a_requirement_rules_them_out():
    figures = figures_of(PRODUCT.format(""))
    assert figures(8192, 8192, 8192)[0] == 0 and figures(8192, 8192, 8192)[1] < 1.05 * figures(8191, 8191, 8191)[0]
    assert_rises(figures, [8192] * 3)
    narrowed = figures_of(PRODUCT.format("require K % 8 == 0 && N % 8 == 0 && M >= 4096 && N >= 4096"))
    assert narrowed(8192, 8192, 8192) == (0, 0)


@pytest.mark.parametrize(
    ("source", "options", "largest", "slack"),
    [
        ("pub fn f(x: [R, C]): [R] { y(r) +=! x(r, c) }", {}, [2**14, 2**20], 2),
        ("pub fn f(x: [R, C]): [C] { y(c) +=! x(r, c) }", {}, [2**16, 2**14], 40),
        (EXAMPLES_FOLDER / "attention.texpr", {"fn": "full", "dtype": "bf16"}, [4, 16, 4096, 4096], 4),
    ],
    ids=["rows", "columns", "attention"],
)
def test_work_that_is_split_when_there_is_little_of_it(source, options, largest, slack):
    figures = figures_of(source, **options)
    assert figures(*largest)[1] <= slack * assert_rises(figures, largest)


@pytest.mark.parametrize("seed", range(4))
def test_any_extent_of_a_temporary(seed):
    random = Random(seed)

    def extent(depth):
        if not depth:
            return random.choice(["A", "B", "A", "B", "1", "3", "7"])
        forms = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "(40 / max({}, {}))", "({} % {})", "min({}, {})"]
        forms += ["max({}, {})", "cdiv({}, {})", "({} + {} % 8)"]
        return random.choice(forms).format(extent(random.randrange(depth)), extent(depth - 1))

    lets = [
        f"let n{n} = max({extent(3)}, 0) * 64; let m{n} = max({extent(2)}, 0)\n"
        f"if A + 0 * B {random.choice(['<', '>', '!=', '=='])} {random.randrange(9)} {{\n"
        f"let t{n}: f32[n{n}, m{n}] {{global}} = undef\n"
        f"@grid par (n{n}, m{n}) |i, j| {{ t{n}[i, j] = x[0] }}\n"
        f"@grid par 1 |b| {{ seq n{n} |i| {{ seq m{n} |j| {{ x[0] += t{n}[i, j] }} }} }} }}"
        for n in range(5)
    ]
    defines = "\n".join(f"pub fn f{n}(A: size, B: size, mut x: f32[1]) {{\n{let}\n}}" for n, let in enumerate(lets))
    needed = 0
    for n in range(len(lets)):
        figures = figures_of(defines, f"f{n}", arch="sm_80")
        found = {sizes: figures(*sizes) for sizes in itertools.product(range(12), repeat=2)}
        for (a, b), (exact, safe) in found.items():
            assert exact <= safe <= min(found.get(more, (0, safe))[1] for more in ((a + 1, b), (a, b + 1))), lets[n]
            assert safe < 2**40, lets[n]
            needed += exact
    assert needed

"""Dense linear algebra as plain Python loops. Each function runs on NumPy arrays as it stands, and compiles."""

import math

import texpr_mlir as t

M, N, K = t.sizes("M N K")


@t.script
def outer_sum(x: t.tensor[M], y: t.tensor[N]):
    z = t.array((M, N), x.dtype)
    for i in range(M):
        for j in range(N):
            z[i, j] = x[i] + y[j]
    return z


@t.script
def product(a: t.bf16[M, K], b: t.bf16[K, N]):
    """The compiler finds that this is a matrix product, and puts it on the tensor cores."""
    c = t.array((M, N), t.bf16)
    for i in range(M):
        for j in range(N):
            total = t.f32(0)
            for k in range(K):
                total += t.f32(a[i, k]) * t.f32(b[k, j])
            c[i, j] = total
    return c


@t.script
def triangular_product(lower: t.tensor[M, M], b: t.tensor[M, N]):
    """`lower @ b`, reading nothing above the diagonal."""
    c = t.array((M, N), b.dtype)
    for i in range(M):
        for j in range(N):
            for k in range(i + 1):
                c[i, j] += lower[i, k] * b[k, j]
    return c


@t.script
def cholesky(a: t.tensor[N, N]):
    """The lower triangle `L` with `L @ L.T == a`."""
    lower = t.array((N, N), a.dtype)
    for j in range(N):
        square = a[j, j]
        for k in range(j):
            square -= lower[j, k] ** 2
        lower[j, j] = math.sqrt(square)
        for i in range(j + 1, N):
            rest = a[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            lower[i, j] = rest / lower[j, j]
    return lower


@t.script
def swap_rows(a, first, second):
    for j in range(a.shape[1]):
        a[first, j], a[second, j] = a[second, j], a[first, j]


@t.script
def inverse(a: t.tensor[N, N]):
    """Gauss-Jordan elimination, with partial pivoting."""
    left, right = a.copy(), t.array((N, N), a.dtype)
    for i in range(N):
        right[i, i] = 1
    for k in range(N):
        pivot = k
        for i in range(k + 1, N):
            if abs(left[i, k]) > abs(left[pivot, k]):
                pivot = i
        swap_rows(left, k, pivot)
        swap_rows(right, k, pivot)
        scale = 1 / left[k, k]
        left[k] *= scale
        right[k] *= scale
        for i in range(N):
            if i == k:
                continue
            factor = left[i, k]
            left[i] -= factor * left[k]
            right[i] -= factor * right[k]
    return right

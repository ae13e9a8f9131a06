"""Time the compiler, the simulator and the reference as whole processes: python -m tools.bench_compiler"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MATMUL = str(Path(__file__).parents[1] / "examples" / "matmul.texpr")
# Each makes `t{n}` from `t{m}`: a map, a shifted read, a row reduction with its use, a guarded loop, a function.
_STATEMENTS = (
    "t{n}(r, c) = t{m}(r, c) * w(c) + {n}",
    "t{n}(r, c) = pad(t{m}(r, c + {n}), 0) + x(r, c)",
    "s{n}(r) +=! t{m}(r, c); t{n}(r, c) = t{m}(r, c) - s{n}(r)",
    "let t{n} [R, C]; par (R, C) |r, c| {{ if c >= {n} {{ t{n}[r, c] = t{m}[r, c - {n}] }} }}",
    "t{n}(r, c) = exp(t{m}(r, c))",
)
_LAYER = """fn layer(x: bf16[M, D], gain: bf16[D], up: bf16[F, D], down: bf16[D, F]): bf16[M, D] {
    squares(m) +=! f32(x(m, d)) * x(m, d)
    normed(m, d) = bf16(x(m, d) * rsqrt(squares(m) / D + 1e-5) * gain(d))
    t(m, f) +=! normed(m, d) * up(f, d)
    u(m, d) +=! bf16(gelu(t(m, f))) * down(d, f)
    y(m, d) = x(m, d) + u(m, d)
}"""
_AGAIN = "the same, after one line changes"  # It alone finds anything in the cache.


def chain(folder: Path, lines: int) -> str:
    """Write a program of this many lines, and give its path."""
    body = [_STATEMENTS[n % len(_STATEMENTS)].format(n=n, m=n - 1) for n in range(1, lines - 2)]
    path = folder / f"chain{lines}.texpr"
    path.write_text("\n".join(["pub fn f(x: [R, C], w: [C]): [R, C] {", "t0(r, c) = x(r, c)", *body, "}"]))
    return str(path)


def layers(folder: Path, count: int) -> str:
    """Write a model of this many equal layers, and give its path."""
    weights = (f"g{n}: bf16[1024], u{n}: bf16[4096, 1024], d{n}: bf16[1024, 4096]" for n in range(count))
    header = f"pub fn model(x0: bf16[2048, 1024], {', '.join(weights)}): bf16[2048, 1024] {{"
    body = [f"let x{n + 1} = layer(x{n}, g{n}, u{n}, d{n})" for n in range(count)]
    (path := folder / f"layers{count}.texpr").write_text("\n".join([_LAYER, header, *body, f"return x{count}", "}"]))
    return str(path)


def edited(path: str) -> str:
    """A copy of a chain with one line changed. It has the same name, which its code cites."""
    (copy := Path(path).parent / "edited" / Path(path).name).parent.mkdir()
    copy.write_text(Path(path).read_text().replace("* w(c) + 150\n", "* w(c) - 150\n"))
    return str(copy)


def measure(words: list[str], cache: Path) -> tuple[float, float]:
    """The seconds that `texpr` takes, and the megabytes of its largest process."""
    started, settings = time.perf_counter(), os.environ | {"TEXPR_CACHE_DIR": str(cache)}
    process = subprocess.Popen([sys.executable, "-m", "texpr_mlir", *words], stdout=subprocess.DEVNULL, env=settings)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"texpr {' '.join(words)} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def rows(folder: Path) -> dict[str, list[str]]:
    def cube(extent: int) -> list[str]:
        return [word for size in "NMK" for word in ("--size", f"{size}={extent}")]

    product, out = [MATMUL, "--fn", "matmul"], ["-o", str(folder / "bundle")]
    return {
        "build a bf16 product for sm_90a": ["build", *product, "--dtype", "bf16", "--arch", "sm_90a", *out],
        "check 100 lines": ["check", chain(folder, 100)],
        "build 1 layer for sm_90a": ["build", layers(folder, 1), "--arch", "sm_90a", *out],
        "build 16 equal layers for sm_90a": ["build", layers(folder, 16), "--arch", "sm_90a", *out],
        "build 30 lines for sm_90a": ["build", chain(folder, 30), "--arch", "sm_90a", *out],
        "build 300 lines for sm_90a": ["build", chain(folder, 300), "--arch", "sm_90a", *out],
        _AGAIN: ["build", edited(chain(folder, 300)), "--arch", "sm_90a", *out],
        "build and simulate a bf16 256^3 product": ["run", *product, "--dtype", "bf16", "--on", "sim", *cube(256)],
        "the same in f32, on sm_80": ["run", *product, "--arch", "sm_80", "--on", "sim", *cube(256)],
        "a 1024^3 product on the reference": ["run", *product, "--on", "ref", *cube(1024)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench_compiler", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    compileall.compile_dir(Path(__file__).parents[1] / "python", quiet=1)  # As an installed package is.
    with tempfile.TemporaryDirectory() as folder:
        caches: list[Path] = []
        for name, words in rows(Path(folder)).items():
            caches = caches if name == _AGAIN else [Path(tempfile.mkdtemp(dir=folder)) for _ in range(repeats)]
            seconds, megabytes = zip(*(measure(words, cache) for cache in caches), strict=True)
            print(f"{name:<42}{statistics.median(seconds):7.2f} s{max(megabytes):7.0f} MB", flush=True)


if __name__ == "__main__":
    main()

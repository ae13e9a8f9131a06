"""Files as other programs save them."""

import ml_dtypes
import numpy as np
import pytest

from texpr_mlir.cli.flags import UsageError
from texpr_mlir.cli.main import main
from texpr_mlir.cli.shapes import read_shapes
from texpr_mlir.files.manifest import Signature

SIGNATURE = Signature("f", ("M", "N"), (), ())


def copied(folder, array, dtype):
    (folder / "f.texpr").write_text("pub fn f(x: [R, C]): f32[R, C] { y(i, j) = x(i, j) }")
    np.save(folder / "x.npy", array)
    flags = ["--dtype", dtype, "--on", "ref", "--in", f"x={folder / 'x.npy'}", "--out-dir", str(folder)]
    return main(["run", str(folder / "f.texpr"), *flags]) or np.load(folder / "out.npy").tolist()


@pytest.mark.parametrize(
    ("saved", "dtype"), [("bfloat16", "bf16"), ("bfloat16", "f32"), ("float8_e4m3fn", "f8e4m3"), ("float8_e5m2", "f16")]
)
def test_an_array_of_ml_dtypes(tmp_path, saved, dtype):
    values = [[1.5, -2], [0.25, 96]]
    assert copied(tmp_path, np.asfortranarray(values, getattr(ml_dtypes, saved)), dtype) == values


def test_bytes_of_an_unknown_type(tmp_path, capsys):
    assert copied(tmp_path, np.ones((2, 2), ml_dtypes.float8_e4m3fn), "f32") == 1
    assert "does not say which type of one byte it holds" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "M;N\r\n16;1024\r\n",
        "\ufeffM , N\n\n16, 1024\n,\n",
        "name\tn\tm\nfirst, small\t1024.0\t16",
        'note,M,N\n"a; b",16,1 024\nagain,16,1024',
    ],
)
def test_a_table_of_shapes(tmp_path, text):
    (tmp_path / "shapes.csv").write_bytes(text.encode())
    assert read_shapes([str(tmp_path / "shapes.csv")], SIGNATURE) == [{"M": 16, "N": 1024}]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"M,K\n1,2", "has no column called `N`"),
        (b"M,N\n16,1,024", ":2: this row has 3 cells, but the header has 2"),
        (b"M;N\n16;1.024", ":2: for `N`"),
        (b"M,N\n\n16,", ":3: this row has no value for `N`"),
        (b"M,N\n", "has no row below its header"),
        ("M,N\n1,2".encode("utf-16"), "is not text in UTF-8"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, data, cause):
    (tmp_path / "shapes.csv").write_bytes(data)
    with pytest.raises(UsageError, match=cause):
        read_shapes([str(tmp_path / "shapes.csv")], SIGNATURE)

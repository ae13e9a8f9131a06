"""Users' own passes and patterns."""

import numpy as np
import pytest
from mlir import ir
from mlir_programs import op_names, parse

import texpr_mlir as texpr
from texpr_mlir.cli import opt
from texpr_mlir.pipelines.compile import check_module
from texpr_mlir.pipelines.plugins import register_pass, register_pattern

SUM = """func.func @f(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %c = texpr.add ins(%a, %b : tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %c : tensor<4xf32>
}"""


@register_pattern("texpr.add")
def add_to_mul(op):
    attributes = {"operandSegmentSizes": op.attributes["operandSegmentSizes"]}
    return ir.Operation.create("texpr.mul", [result.type for result in op.results], list(op.operands), attributes)


@pytest.mark.parametrize("passes", [["add-to-mul"], ["builtin.module(func.func(add-to-mul,canonicalize))"]])
@pytest.mark.parametrize("text", [None, "pub fn f(a: [4], b: [4]): [4] { return add(a, b) }"])
def test_a_pattern_changes_what_is_compiled(passes, text):
    x = np.arange(4, dtype=np.float32)
    program = texpr.compile(text or parse(SUM), passes=passes, arch="sm_80")
    np.testing.assert_array_equal(program(x, x, on="ref"), x * x)


def test_passes_leave_the_given_module_alone():
    module = parse(SUM)
    check_module(module, ["add-to-mul", "texpr-named-to-generic"])
    assert "texpr.add" in op_names(module)


def test_a_name_can_be_registered_again():
    seen = []
    for number in range(2):
        register_pass("count")(lambda function, number=number: seen.append((number, function.sym_name.value)))
        check_module(parse(SUM), ["count"])
    assert seen == [(0, "f"), (1, "f")]


@pytest.mark.parametrize("name", ["cse", "texpr-validate", "two words", ""])
def test_a_name_that_is_taken_or_malformed_is_refused(name):
    with pytest.raises(ValueError, match=f"`{name}`"):
        register_pass(name)(print)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (lambda op: 1 / 0, r"test_named_plugins.py:\d+:\d+: error: the pass `faulty` raised ZeroDivisionError"),
        (lambda op: True, "replaces `texpr.add`, which gives tensor<4xf32>, with True"),
        (lambda op: op.result, "with its own result"),
        (lambda op: op.operation.clone(), "a pattern still applies after 64 rounds"),
        (lambda op: ir.Operation.create("tensor.cast", [op.result.type]), "'tensor.cast' op requires a single operand"),
    ],
)
def test_a_faulty_pattern_is_an_error(pattern, message):
    register_pattern("texpr.add", "faulty")(pattern)
    with pytest.raises(texpr.CompileError, match=message):
        check_module(parse(SUM), ["faulty"])


def test_an_unknown_pass_is_an_error():
    with pytest.raises(texpr.CompileError, match=r"(?s)cannot run `add-to-mull`.*add-to-mul\b"):
        check_module(parse(SUM), ["add-to-mull"])


@pytest.mark.parametrize(("text", "message"), [(None, "No such file"), ("1 +", "SyntaxError")])
def test_a_plugin_that_does_not_load_is_a_wrong_call(text, message, tmp_path, capsys):
    if text:
        (tmp_path / "rules.py").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        opt.main(["--plugin", str(tmp_path / "rules.py")])
    assert message in capsys.readouterr().err

"""A script that lacks types is compiled again whenever what it reads from a constant differs."""

import numpy as np

import texpr_mlir as t


class Config:
    def __init__(self, gain):
        self.gain = gain

    def __repr__(self):
        return "a config"


@t.script
def scaled(x, config):
    return x * config.gain


@t.script
def applied(x, function):
    return function(x)


def test_objects_that_print_alike_and_one_that_changes():
    program, x, config = t.compile(scaled, arch="sm_80"), np.ones(2, np.float32), Config(5.0)
    assert [program(x, Config(gain), on="ref")[0] for gain in (1.0, 2.0, 3.0)] == [1, 2, 3]
    assert program(x, config, on="ref")[0] == 5
    first, config.gain = program.bundle, 6.0
    assert program(x, config, on="ref")[0] == 6
    assert program(x, Config(5.0), on="ref")[0] == 5 and program.bundle is first


def test_two_scripts_of_one_name():
    def times(factor):
        @t.script
        def function(x):
            return x * factor

        return function

    program = t.compile(applied, arch="sm_80")
    assert [program(np.ones(2), times(factor), on="ref")[0] for factor in (2, 3)] == [2, 3]


def test_arrays_that_differ_only_where_they_are_not_printed():
    @t.script
    def middle(x, tables):
        return x * float(tables["gain"][1000])

    program, first, second = t.compile(middle, arch="sm_80"), np.ones(2000), np.ones(2000)
    second[1000] = 7
    assert [program(np.ones(2), {"gain": table}, on="ref")[0] for table in (first, second)] == [1, 7]

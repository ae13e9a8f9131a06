"""Every test program that runs on the simulator, and on a GPU through `python -m tools.gpu_tests`."""

from product_programs import PRODUCTS

PROGRAMS = [*PRODUCTS]

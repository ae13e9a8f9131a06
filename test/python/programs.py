"""Every test program that runs on the simulator, and on a GPU through `python -m tools.gpu`."""

from attention_programs import ATTENTION
from contraction_programs import CONTRACTIONS
from decoding_programs import DECODING
from example_programs import EXAMPLES
from explicit_programs import EXPLICIT
from fusion_programs import FUSION
from loop_programs import LOOPS
from product_programs import PRODUCTS
from unit_programs import SEMIRINGS

PROGRAMS = [*PRODUCTS, *CONTRACTIONS, *SEMIRINGS, *LOOPS, *FUSION, *ATTENTION, *DECODING, *EXAMPLES, *EXPLICIT]

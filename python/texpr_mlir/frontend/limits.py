"""How large a program may be. `docs/language.md` lists these for users."""

SOURCE_CHARACTERS = 2_000_000
TOKENS = 250_000
NAME_CHARACTERS = 255
LITERAL_CHARACTERS = 100
NESTING = 200  # Of brackets, operators, blocks and calls together.
RANK = 16
INDICES = 32  # Of one loop or comprehension.
EXTENT = 2**48  # Of a dimension that is known at build, and the product of all such in one tensor.
TILE = 2**20
INLINED_NODES = 250_000  # Operands, operators and statements in an entry point once its calls are inlined.
ORDERS = 2  # How often a derivative that calls its own function serves. Later gradients go through the body.
ERRORS = 20

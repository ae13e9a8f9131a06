"""Turn a `torch.export` program into TExpr source and weights. Only this package imports PyTorch to read models.

`graph` decomposes the program and does the work that needs only weights. `rules` give each operator a `Value`, which
is a formula of its subscripts, and `body` writes a statement where one must be stored. `blocks` makes functions and
loops of the statements of repeated modules, and `printing` names everything.
"""

"""Continue some texts at once. The model's own tokenizer turns them into tokens, and the program's back into text."""

import os
import sys
from argparse import ArgumentParser
from itertools import takewhile

from tokenizers import Tokenizer

import checkpoint
from child import lines_of

SAMPLING = ("--top-k", "--top-p", "--temperature", "--seed")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    checkpoint.add_arguments(parser, may_be_random=False)
    parser.add_argument("texts", nargs="+", metavar="text")
    parser.add_argument("--count", default=32, help="of the tokens to add to each (default: %(default)s)")
    for option in SAMPLING:
        parser.add_argument(option, dest=option, metavar="N", help="as the program takes it")
    arguments = parser.parse_args()
    model = checkpoint.Checkpoint(checkpoint.fetch(arguments.model))
    try:
        tokenizer = Tokenizer.from_file(str(model.folder / "tokenizer.json")).compile()
    except Exception as error:  # The tokenizer has no narrower class.
        sys.exit(f"error: cannot load the tokenizer of {arguments.model}: {error}")
    prompts = [tokenizer.encode(os.fsencode(text).decode(errors="replace")).ids for text in arguments.texts]
    if not all(prompts):
        parser.error("a text has no tokens")
    options = [word for option in SAMPLING if (value := vars(arguments)[option]) for word in (option, value)]
    words = (",".join(map(str, prompt)) for prompt in prompts)
    lines = lines_of(arguments.program, *options, model.folder, arguments.count, *words)
    ends = ends if isinstance(ends := model.config().get("eos_token_id"), list) else [ends]
    for prompt, line in zip(prompts, lines, strict=True):
        print(tokenizer.decode([*prompt, *takewhile(lambda token: token not in ends, map(int, line.split()))]))


if __name__ == "__main__":
    main()

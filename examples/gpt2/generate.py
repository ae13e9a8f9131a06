"""Continue a text. The model's own tokenizer turns it into the program's tokens, and those back into text."""

import os
import sys
from argparse import ArgumentParser

from tokenizers import Tokenizer

import program
from checkpoint import DEFAULT_MODEL, fetch


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    program.add_arguments(parser, count=32)
    parser.add_argument("text")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="the folder, or the name on the hub, of the tokenizer")
    arguments = parser.parse_args()
    try:
        tokenizer = Tokenizer.from_file(str(fetch(arguments.model, "tokenizer.json"))).compile()
    except Exception as error:  # The hub's client and the tokenizer share no narrower class.
        sys.exit(f"error: cannot load the tokenizer of {arguments.model}: {error}")
    end = tokenizer.token_to_id("<|endoftext|>")  # It also starts a text.
    text = os.fsencode(arguments.text).decode(errors="replace")
    prompt = tokenizer.encode(text).ids or [end]
    chosen, _ = program.run(arguments, prompt)
    print(tokenizer.decode(prompt + chosen[: [*chosen, end].index(end)]))


if __name__ == "__main__":
    main()

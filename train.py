"""`python train.py ARGS` is `pubn train ARGS`."""

import sys

from keras_pubn.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

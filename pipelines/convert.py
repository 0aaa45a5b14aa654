"""`apdepth convert`: write anything that `apdepth.load` opens as one folder that is ready for the Hub."""

import sys

import apdepth

if __name__ == "__main__":
    sys.exit(apdepth.main(["convert", *sys.argv[1:]]))

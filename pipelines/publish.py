"""`apdepth publish`: upload a pipeline, a stereo model, a metric or the Space to your Hub account."""

import sys

import apdepth

if __name__ == "__main__":
    sys.exit(apdepth.main(["publish", *sys.argv[1:]]))

#!/usr/bin/env python3
"""`shmreplay fill`, as a script: python scripts/fill.py CartPole-v1 --size 1M"""

import sys

from shmreplay._cli import main

if __name__ == "__main__":
    sys.exit(main(["fill", *sys.argv[1:]]))

"""Python prefers a compiled module of the same name, so this runs only if there is none."""

import os

raise ImportError(
    f"shmreplay's C core has not been built in {os.path.dirname(__file__)}; run `pip install -e .` "
    "in that checkout, or start Python elsewhere to use a copy that is installed"
)

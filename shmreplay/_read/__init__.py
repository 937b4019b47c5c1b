"""Reading rows. Options become a plan, and the reader carries it out.

A call starts in `source.py`, and `options.py` makes a request of it. `BaseReader.read` finds the
request's plan, which `rows.py` or `windows.py` makes the first time. `Reader.carry_out` has the
core fill its arrays (csrc/binding/read.c), and `Plan.assemble` makes a batch of them.
"""

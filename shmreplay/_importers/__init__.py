"""Other tools' recordings.

`_open.py` has one of `layouts/` describe a recording as a `Layout`, and `driver.py` goes over its
reels twice. The first pass, `survey.py`, finds the episodes, asks `ends.py` how they ended, and
makes a `Selection` of rows. The second reads those in `runs.py`, and `imported.py` stores them.
"""

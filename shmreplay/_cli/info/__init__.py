"""`shmreplay info`."""

from __future__ import annotations

import json
from argparse import Namespace

from ..places import buffer_at, hints_of
from ..text import print_table
from .describe import describe_buffer, describe_file
from .tables import info_rows, value_rows


def run_info(args: Namespace) -> None:
    if (buffer := buffer_at(args)) is None:
        about = describe_file(args.target, hints_of(args), args.values)
    else:
        with buffer:
            about = describe_buffer(buffer, args.values)
    if args.json:
        print(json.dumps(about))
        return
    print_table(info_rows(about))
    if args.values:
        print()
        print_table(value_rows(about["values"]))

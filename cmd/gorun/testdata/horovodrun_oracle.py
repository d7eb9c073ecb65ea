"""Answer for horovodrun's own parser.

Prints its options as one JSON line, then reads a JSON list of command lines and
prints what each one means to it: null for one that it refuses.
"""

import argparse
import contextlib
import io
import json
import shlex
import sys
from unittest import mock

from horovod.runner import launch
from horovod.runner.common.util import config_parser


def options():
    found = []

    def capture(parser):
        found.extend(a for a in parser._actions if a.option_strings)
        raise SystemExit

    with mock.patch.object(argparse.ArgumentParser, "parse_args", capture):
        meaning([])
    return [
        {
            "Names": a.option_strings,
            "Values": 1 if a.nargs is None else a.nargs,
            "Type": a.type.__name__ if a.type else "str",
            "Choices": a.choices,
        }
        for a in found
    ]


def meaning(argv):
    sys.argv = ["horovodrun", *argv]
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            args = launch.parse_args()
    except (Exception, SystemExit):
        return None
    chosen = {"built-in": args.use_gloo, "mpirun": args.use_mpi, "jsrun": args.use_jsrun}
    return {
        "Env": sorted(f"{k}={v}" for k, v in config_parser.set_env_from_args({}, args).items()),
        "Command": args.command,
        "Backend": "".join(name for name, used in chosen.items() if used),
        "NumProc": args.num_proc,
        "Hosts": args.hosts,
        "Hostfile": args.hostfile,
        "Script": args.host_discovery_script,
        "Port": args.ssh_port,
        "Identity": args.ssh_identity_file,
        "Interfaces": sorted(args.nics or []),
        "OutputDir": args.output_filename,
        "Verbose": args.verbose,
        "Timestamps": args.prefix_output_with_timestamp,
        "DisableCache": args.disable_cache,
        "MPIArgs": shlex.split(args.mpi_args or ""),
        "BindingArgs": shlex.split(args.binding_args or ""),
        "StartTimeout": args.start_timeout,
        "Min": args.min_num_proc,
        "Max": args.max_num_proc,
        "Slots": args.slots,
        "ElasticTimeout": args.elastic_timeout,
        "ResetLimit": args.reset_limit,
        "Cooldown": args.cooldown_range or [0, 0],
    }


# Looking up translations would be half the cost of each parse.
argparse._ = str
print(json.dumps(options()), flush=True)
print(json.dumps([meaning(argv) for argv in json.load(sys.stdin)]))

"""Answer for torchrun's own parser.

Prints its options as one JSON line, then reads a JSON list of cases, each with arguments and
variables, and prints what each one means to it: null for one that it refuses.
"""

import contextlib
import io
import json
import logging
import os
import sys
import tempfile
from unittest import mock

from torch.distributed import run
from torch.distributed.elastic.multiprocessing.api import to_map
from torch.distributed.elastic.rendezvous.utils import parse_rendezvous_endpoint


def describe(config, command, args):
    if command is run.run_script_path:
        command, args = os.environ["PYTHON_EXEC"], ["-u", *args]
    logs, ranks, static = config.logs_specs, config.nproc_per_node, config.rdzv_backend == "static"
    host, port = parse_rendezvous_endpoint(config.rdzv_endpoint, -1 if static else 29400)
    if port < 0:
        return None
    return {
        "Command": [command, *args],
        "MinHosts": config.max_nodes if static else config.min_nodes,
        "MaxHosts": config.max_nodes,
        "Ranks": ranks,
        "Static": static,
        "NodeRank": config.rdzv_configs["rank"] if static else 0,
        "Host": host,
        "Port": port,
        "LocalAddr": "" if static else config.local_addr or "",
        "RunID": "random" if len(config.run_id) == 36 else config.run_id,
        "Role": config.role,
        "MaxRestarts": config.max_restarts,
        "Grace": config.shutdown_timeout,
        "Signals": config.signals_to_handle,
        "Virtual": bool(config.virtual_local_rank),
        "Bound": config.numa_options is not None,
        "LogDir": "" if "torchelastic_" in logs.root_log_dir else logs.root_log_dir,
        "Redirects": list(to_map(logs._redirects, ranks).values()),
        "Tee": list(to_map(logs._tee, ranks).values()),
        "Shown": sorted(logs._local_ranks_filter or []),
        "Prefix": config.log_line_prefix_template or "[${role_name}${local_rank}]:",
        "Filters": [config.duplicate_stdout_filters, config.duplicate_stderr_filters],
    }


def meaning(case):
    found = []

    def launch(config, entrypoint):
        return lambda *args: found.append(describe(config, entrypoint, args))

    variables = dict(entry.split("=", 1) for entry in case["Env"])
    with mock.patch.dict(os.environ, variables), mock.patch.object(run, "elastic_launch", launch):
        with contextlib.redirect_stderr(io.StringIO()), contextlib.suppress(Exception, SystemExit):
            run.run(run.parse_args(case["Args"]))
    return found[0] if found else None


logging.disable()
tempfile.tempdir = os.getcwd()
options = [a for a in run.get_args_parser()._actions if a.option_strings]
print(json.dumps([{"Names": a.option_strings, "Switch": a.nargs == 0} for a in options]), flush=True)
print(json.dumps([meaning(case) for case in json.load(sys.stdin)]))

"""The flags of every command that trains: `--config`, `--config.KEY` and the cluster's."""

import argparse
import logging
from collections.abc import Sequence

from omada_jax.errors import UserError

_PREFIX = "--config."


def add_config_flag(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--config",
        required=required,
        metavar="NAME[:CHOICES]",
        help="a config file, or a bundled one: photos, digits, small, cifar10, cifar100, svhn, "
        "mnist. CHOICES is a method, then pairs: camixup,ensemble=batch,net=wrn",
    )
    parser.epilog = "Set any key with --config.KEY=VALUE, such as --config.train.epochs=10."


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    cluster = parser.add_argument_group("several hosts (run the same command on each)")
    cluster.add_argument(
        "--distributed", action="store_true", help="find the other hosts from Cloud TPU or Slurm"
    )
    cluster.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    cluster.add_argument("--processes", type=int, metavar="N", help="how many there are")
    cluster.add_argument("--process-id", type=int, metavar="I", help="this one's number, from 0")


def parse(
    parser: argparse.ArgumentParser, argv: Sequence[str]
) -> tuple[argparse.Namespace, dict[str, str]]:
    """The ordinary flags, and the `--config.KEY` values by key."""
    ordinary, overrides, remaining = [], {}, list(argv)
    while remaining:
        argument = remaining.pop(0)
        if not argument.startswith(_PREFIX):
            ordinary.append(argument)
            continue
        key, equals, value = argument.removeprefix(_PREFIX).partition("=")
        if not equals:
            if not remaining or remaining[0].startswith("--"):
                raise UserError(f"{argument} needs a value: {argument}=VALUE.")
            value = remaining.pop(0)
        overrides[key] = value
    return parser.parse_args(ordinary), overrides


def start_jax(arguments: argparse.Namespace) -> None:
    """Must come before anything that touches a device."""
    from omada_jax.runtime import cluster, devices, host

    host.keep_freed_memory()
    address = (arguments.coordinator, arguments.processes, arguments.process_id)
    if arguments.distributed or any(part is not None for part in address):
        cluster.join(*address)
    if not devices.is_main_host():
        logging.getLogger("omada_jax").setLevel(logging.ERROR)

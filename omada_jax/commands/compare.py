"""`omada compare`: trains methods × seeds, and says which differences are more than noise."""

import argparse
import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator, Sequence

from omada_jax.commands import compare_models, config_flags
from omada_jax.errors import UserError


def main(argv: Sequence[str]) -> int:
    names_data = any(word.partition("=")[0] == "--data" for word in argv)
    if names_data or (argv and not argv[0].startswith("-")):
        return compare_models.main(argv)
    parser = argparse.ArgumentParser(
        prog="omada compare",
        description="Trains the runs that are missing, then writes tables and comparison.html. "
        "Run it again to resume, or on more machines that share the folder to go faster.",
        epilog="For two finished models: omada compare MODEL MODEL --data SOURCE --help",
        allow_abbrev=False,
    )
    config_flags.add_config_flag(parser, required=False)
    parser.add_argument(
        "--methods", help="rows, each with its own settings after +: base,mixup+mixup.alpha=1"
    )
    parser.add_argument(
        "--table",
        choices=("omada", "camixup", "headline", "baselines"),
        help="a source's table, beside its own values; headline is OMADA's claim on CIFAR-100, and "
        "baselines is every method beside google/uncertainty-baselines",
    )
    _add_figure_flags(parser)
    parser.add_argument("--seeds", type=int, default=3, help="runs of each row (default: 3)")
    parser.add_argument("--baseline", help="the row to compare with (default: the first)")
    parser.add_argument("--workdir", default="runs/comparison", help="default: runs/comparison")
    parser.add_argument(
        "--split",
        choices=("test", "validation"),
        default="test",
        help="the images to compare on; choose settings on validation (default: test)",
    )
    parser.add_argument(
        "--keep",
        metavar="DIR",
        help="keep each run's figures here, and do not train a run whose figures are here",
    )
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--dry-run", action="store_true", help="check all, list the runs and stop")
    only.add_argument(
        "--jobs", action="store_true", help="list the numbered jobs, with what each waits for"
    )
    only.add_argument("--job", type=int, metavar="N", help="do that one job")
    config_flags.add_cluster_flags(parser)
    arguments, overrides = config_flags.parse(parser, argv)
    if arguments.table == "headline" and not arguments.figures:
        arguments.table, arguments.figures = None, "headline"
    _check_rows(arguments)

    if arguments.jobs:
        # A login node has no accelerator, or one that is in use.
        os.environ["JAX_PLATFORMS"] = "cpu"

    # Imported late, so that --help is instant.
    from omada_jax.comparison import jobs
    from omada_jax.comparison.figure_set import FigureSet
    from omada_jax.comparison.ledger import Ledger
    from omada_jax.comparison.study import Study, studies_of_table
    from omada_jax.storage import files

    config_flags.start_jax(arguments)
    workdir = files.absolute(arguments.workdir)
    ledger = Ledger(files.absolute(arguments.keep)) if arguments.keep else None
    figures = None
    if arguments.figures:
        chosen = (arguments.figures, arguments.networks, arguments.datasets, arguments.config or "")
        figures = FigureSet(*chosen, overrides, arguments.seeds, workdir, ledger)
        studies = figures.studies
    elif arguments.table:
        studies = studies_of_table(arguments.table, overrides, arguments.seeds, workdir)
    else:
        studies = [
            Study.of(arguments.config, overrides, arguments.methods, arguments.seeds, workdir)
        ]
    studies = [dataclasses.replace(study, ledger=ledger) for study in studies]
    with _without_device_warning() if arguments.jobs else contextlib.nullcontext():
        for study in studies:
            study.check(arguments.baseline)
    if arguments.jobs:
        print(jobs.schedule_of(studies, arguments.baseline, arguments.split, figures).describe())
    elif arguments.job is not None:
        jobs.schedule_of(studies, arguments.baseline, arguments.split, figures).do(arguments.job)
    elif arguments.dry_run:
        runs = {job.name: study.runner.is_finished(job) for study in studies for job in study.jobs}
        for name, is_finished in runs.items():
            print(f"{'finished' if is_finished else 'to train'}  {name}")
    else:
        for study in studies:
            study.runner.train_missing(study.jobs)
            jobs.write_tables(study, arguments.baseline, arguments.split)
        if figures:
            jobs.draw_figures(figures)
    return 0


def _add_figure_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the sources' figures (with --config, at another scale)")
    group.add_argument(
        "--figures",
        nargs="?",
        const="all",
        metavar="NAMES",
        help="all, omada, camixup, or some: 3,A7 are OMADA's, and S1,S7 the CAMixup slides'",
    )
    group.add_argument(
        "--networks", default="", metavar="NAMES", help="default: densenet,wrn,vgg,resnext"
    )
    group.add_argument(
        "--datasets",
        default="",
        metavar="NAMES",
        help="default: cifar10,cifar100,svhn,mnist; NAME=SOURCE reads your own copy",
    )


def _check_rows(arguments: argparse.Namespace) -> None:
    if arguments.figures:
        if arguments.table or arguments.methods or arguments.baseline:
            raise UserError(
                "--figures chooses the methods, so leave out --methods, --baseline and --table."
            )
    elif arguments.networks or arguments.datasets:
        raise UserError(
            "--networks and --datasets go with --figures. In other comparisons, each row names "
            "its network: --methods base+net=wrn,base+net=vgg."
        )
    elif arguments.table and (arguments.config or arguments.methods):
        raise UserError(
            "--table chooses the config and the methods. Change keys with --config.KEY."
        )
    elif not arguments.table and not (arguments.config and arguments.methods):
        raise UserError("Give --config and --methods, or --table, or --figures.")


@contextlib.contextmanager
def _without_device_warning() -> Iterator[None]:
    """The jobs will run on other devices than those of the machine that lists them."""

    def passes(record: logging.LogRecord) -> bool:
        return "no GPU or TPU" not in record.getMessage()

    logger = logging.getLogger("omada_jax.runs.plan")
    logger.addFilter(passes)
    try:
        yield
    finally:
        logger.removeFilter(passes)

"""`omada train`: runs every phase that a config needs, or resumes it."""

import argparse
import json
import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import PurePath

from omada_jax.commands import config_flags
from omada_jax.errors import UserError
from omada_jax.settings import EFFORTS, STOPS


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="omada train",
        description="Runs every phase that the method needs. Run it again to resume.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "source",
        nargs="*",
        metavar="SOURCE",
        help="a folder with a folder of photos for each class, a table of labels, or other data. "
        "Several are joined, and unlabelled:FOLDER adds photos without labels. Short for "
        "--config=photos --config.data.source=SOURCE,SOURCE",
    )
    parser.add_argument(
        "--effort",
        choices=EFFORTS,
        type=str.lower,
        help="for photos: fast halves the image size, and best tries larger images and backbones "
        "and keeps what wins on held-out images",
    )
    config_flags.add_config_flag(parser, required=False)
    config_flags.add_cluster_flags(parser)
    parser.add_argument("--workdir", help="a folder or a bucket; by default, one under runs/")
    parser.add_argument(
        "--until",
        choices=STOPS,
        type=str.lower,
        help="stop after OMADA's generator or its set; the same command without this flag goes on",
    )
    parser.add_argument(
        "--dry-run",
        "--dry_run",
        action="store_true",
        help="print the plan, estimate its work, time, memory and disk, and stop",
    )
    parser.add_argument(
        "--topology",
        metavar="TPU",
        help="with --dry-run: compile for a pod such as v5litepod-8 or v5e:2x4, and say if it fits",
    )
    parser.add_argument("--print-config", action="store_true", help="print every key and stop")
    arguments, overrides = config_flags.parse(parser, argv)
    arguments.source = ",".join(arguments.source)
    if not (arguments.config or arguments.source):
        parser.error("give a folder of photos, or --config")
    if (
        arguments.source
        and overrides.setdefault("data.source", arguments.source) != arguments.source
    ):
        parser.error("give SOURCE or --config.data.source, and not both")
    if arguments.effort and overrides.setdefault("effort", arguments.effort) != arguments.effort:
        parser.error("give --effort or --config.effort, and not both")
    if not arguments.topology:
        return _train(arguments, overrides)
    if not arguments.dry_run:
        parser.error("--topology goes with --dry-run. A real run uses the devices that it finds")
    os.environ["JAX_PLATFORMS"] = "cpu"  # Or libtpu would look for chips here.
    return _rehearse(arguments, overrides)


def _rehearse(arguments: argparse.Namespace, overrides: dict[str, str]) -> int:
    from omada_jax.config.loading import load_config
    from omada_jax.runs.estimates import tpu_check
    from omada_jax.runs.plan import make_plan
    from omada_jax.runtime import devices
    from omada_jax.runtime.topology import Topology

    pod, config = (
        Topology.named(arguments.topology),
        load_config(arguments.config or "photos", overrides),
    )
    if config.model.backbone:
        raise UserError("--topology is for networks that start from nothing, and not a backbone.")
    chips, fits = pod.compilers_devices() or pod.stand_ins(), False
    with devices.imagining(chips), tempfile.TemporaryDirectory() as folder:
        plan = make_plan(config, folder)
        print(plan.describe().partition("\n")[2], flush=True)  # It has no workdir yet.
        for line, fits in tpu_check.check_memory(plan, pod, chips):  # noqa: B007
            print(f"{'memory':<11} {line}", flush=True)
    return 0 if fits else 1


def _train(arguments: argparse.Namespace, overrides: dict[str, str]) -> int:
    spec = arguments.config or "photos"
    # Imported late, so that --help is instant.
    import jax

    from omada_jax.config.defaults import freeze
    from omada_jax.config.loading import flatten, load_config, split_spec
    from omada_jax.data.sources import readers
    from omada_jax.reports.terminal import summary_table
    from omada_jax.reports.verdict.findings import Finding, findings_text
    from omada_jax.runs import pipeline
    from omada_jax.runs.estimates import workload
    from omada_jax.runs.estimates.timing import estimate
    from omada_jax.runs.fitness import pilot
    from omada_jax.runs.parts import Parts
    from omada_jax.runs.plan import make_plan
    from omada_jax.runs.representations.choice import representation_for
    from omada_jax.runs.reuse import default_folder, new_folder
    from omada_jax.runs.run import Run
    from omada_jax.runtime import devices

    config_flags.start_jax(arguments)
    config = load_config(spec, overrides)
    if arguments.print_config:
        print("\n".join(f"{key} = {json.dumps(value)}" for key, value in flatten(config).items()))
        return 0
    is_for_photos = representation_for(freeze(config)).is_for_photos
    if config.data.source:
        readers.check_exists(config.data.source)  # Before any download.
    if arguments.workdir:
        plan = make_plan(config, arguments.workdir)
    else:
        name, parts = PurePath(split_spec(spec)[0]).stem, Parts.of(config)
        folders = (find(name, config, parts.contents) for find in (default_folder, new_folder))
        # An earlier release's run goes on as it began, but other photos get today's defaults.
        for folder in dict.fromkeys(folders):
            plan = make_plan(config, folder, parts=parts, numbered=is_for_photos)
            if (plan.workdir / "config.json").exists():
                break
    if arguments.until:
        pipeline.check_until(plan, arguments.until)
    if devices.is_main_host():
        print(plan.describe(), flush=True)
    if arguments.dry_run:
        if not is_for_photos:
            print(workload.describe(plan), flush=True)
        if not (config.runtime.needs_accelerator and devices.on_cpu()):
            print(estimate(plan).describe())
        return 0
    if is_for_photos and jax.process_count() == 1 and not pipeline.is_finished(plan):
        print(estimate(plan).describe(), flush=True)
    metrics = pipeline.run(plan, arguments.until)
    if arguments.until:
        if devices.is_main_host():
            print(f"\n{summary_table(plan.config.method, metrics)}\n" if metrics else "")
            print(f"Stopped after the {arguments.until}. See {plan.workdir / 'figures'}.")
            print("Run the same command without --until to go on.")
        return 0
    if devices.is_main_host():
        for warning in metrics["warnings"]:
            if warning not in plan.dataset.warnings:  # Those came before the training.
                logging.getLogger(__name__).warning("%s", warning)
        verdict = findings_text(Finding(**finding) for finding in metrics.get("verdict", ()))
        sections = [
            summary_table(Run(plan.workdir).kept_settings.method, metrics),
            verdict,
            f"Report: {plan.workdir}/report.html",
        ]
        print("\n" + "\n\n".join(filter(None, sections)))
    if config.runtime.pilot:
        pilot.conclude(plan, metrics)
    return 0

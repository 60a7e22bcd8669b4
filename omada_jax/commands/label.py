"""`omada label`: the page on which a person labels a folder of photos."""

import argparse
import contextlib
import logging
import signal
from collections.abc import Sequence
from pathlib import Path

from omada_jax.commands import labelling_flags, web
from omada_jax.errors import UserError
from omada_jax.labelling import classes, label_file
from omada_jax.labelling.photos import POOL_SIZE, Photos
from omada_jax.storage import outputs

_logger = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="omada label",
        description="Label photos in the browser. It chooses those that teach the model most, says "
        "when there are enough, and trains the model. Run it again to go on.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--workdir",
        type=Path,
        metavar="DIR",
        help="for labels.csv and the runs; by default, one under runs/",
    )
    web.add_page_flags(parser)
    options, keys = labelling_flags.parse(parser, argv)
    named = classes.parsed(options.classes)
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(web.listening_for_page(options.port))
        # These load JAX, which --help does not need.
        from omada_jax.labelling.label_desk import LabelDesk
        from omada_jax.labelling.page.app import make_labelling_app

        settings = labelling_flags.settings_of(keys)
        photos = Photos(options.folder, settings.seed)
        workdir = (options.workdir or Path("runs", f"label-{photos.folder.name}")).expanduser()
        if workdir.is_file():
            raise UserError(f"{workdir} is a file. Give --workdir a folder.")
        earlier = label_file.read(options.labels, photos)
        busy = f"Another `omada label` is using {workdir}. Use its page, or stop it first."
        with outputs.explained(workdir):
            stack.enter_context(outputs.locked(workdir, busy))
        flags = [f"--config.{key}={value}" for key, value in keys.items()]
        desk = LabelDesk(photos, workdir, settings, flags, earlier, options.pool or POOL_SIZE)
        desk.name_classes(named)
        _logger.info(f"{len(photos.all):,} photos. The labels are in {workdir / 'labels.csv'}.")
        # Or a `kill` would leave a training run behind.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        desk.background.start()
        stack.callback(desk.background.stop)
        stack.callback(desk.final_run.stop)
        web.run_page(make_labelling_app(desk), listener, not options.no_browser)
    return 0

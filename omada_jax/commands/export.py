"""`omada export`: a folder that predicts without the run."""

import argparse
import logging
from collections.abc import Sequence

__all__ = ["main"]

logger = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    """Writes the bundle, and lists its files."""
    options = _parser().parse_args(argv)
    from omada_jax import bundle  # Loads JAX, which --help does not need.

    out = bundle.export(
        options.run,
        options.out,
        classifier=not options.no_classifier,
        generator=options.generator,
        omada_set=options.omada_set,
        slim=options.slim,
        int8=options.int8,
        data=options.data,
    )
    logger.info("Wrote %s", out)
    for name in bundle.load_bundle(out).manifest["files"]:
        logger.info("  %-28s%10s kB", name, f"{-(-(out / name).stat().length // 1000):,}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="omada export",
        description="Write a run's calibrated classifier as a bundle: weights, preprocessing, "
        "class names and a model card, with ONNX and StableHLO programs for any batch size.",
    )
    add = parser.add_argument
    add("run", metavar="DIR", help="the folder of a run, or a bundle to export again")
    add(
        "--out",
        required=True,
        metavar="BUNDLE",
        help="a new or empty folder, or an earlier bundle to replace",
    )
    add("--generator", action="store_true", help="add the encoder, decoder and latent classifier")
    add("--omada-set", action="store_true", help="add the OMADA set, as plain arrays")
    add("--no-classifier", action="store_true", help="leave the classifier out")
    add("--slim", action="store_true", help="for deployment: one ONNX graph, and no other weights")
    add("--int8", action="store_true", help="quantise a slim bundle, and fit its decision again")
    add("--data", metavar="SOURCE", help="for --int8: where the run's images are, if they moved")
    return parser

"""`omada serve`: a bundle behind an HTTP interface."""

import argparse
import importlib.util
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from omada_jax.commands import file_flags, web
from omada_jax.errors import UserError

_EXTRA = {
    "fastapi": "fastapi",
    "uvicorn": "uvicorn",
    "python_multipart": "python-multipart",
    "prometheus_client": "prometheus-client",
    "onnxruntime": "onnxruntime",
}
_LIMITS = {
    "file_mb": (float, "the size of a file (default: 25)"),
    "request_mb": (float, "the size of a request (default: 100)"),
    "files": (int, "files in a request (default: 200)"),
    "megapixels": (float, "of a file that is not an ordinary JPEG (default: 25)"),
    "waiting": (int, "requests that are not yet answered (default: 64)"),
}
_logger = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    options = _parser().parse_args(argv)
    if missing := [name for module, name in _EXTRA.items() if not importlib.util.find_spec(module)]:
        raise UserError(
            "Serving needs the packages of omada-jax's `serve` extra. Run:\n"
            f"  pip install {' '.join(missing)}"
        )
    import joblib

    from omada_jax.decision.rule import check_spot_share
    from omada_jax.serving.app import make_app
    from omada_jax.serving.onnx_model import OnnxModel
    from omada_jax.serving.reviews import Reviews
    from omada_jax.serving.service import Service
    from omada_jax.serving.uploads import Limits

    check_spot_share(options.spot_check)
    given = {name: v for name in _LIMITS if (v := getattr(options, f"max_{name}")) is not None}
    if not all(0 < value < float("inf") for value in given.values()) or options.threads < 0:
        raise UserError("Each limit, and --threads, must be a positive number.")
    if (options.bundle / "config.json").exists():
        raise UserError(
            f"{options.bundle} is a run. Make a bundle of it first: "
            "`omada export RUN --out BUNDLE --slim`."
        )
    with web.listening(options.host, options.port, "--port or --host") as listener:
        # Two photos are in the graph at once. Each brings a thread, and they share the others.
        threads = options.threads or max(1, joblib.cpu_count(only_physical_cores=True) - 1)
        model = OnnxModel(options.bundle, threads)
        if not model.rule:
            raise UserError(
                f"{options.bundle} has no decision. Export its run again, or fit one with "
                "`omada calibrate BUNDLE --data LABELLED_IMAGES --out BUNDLE`."
            )
        reviews = Reviews(options.keep, model.class_names) if options.keep else None
        service = Service(model, Limits(**given), options.spot_check, reviews)
        token = options.token or os.environ.get("OMADA_TOKEN", "")
        host, port = listener.getsockname()[:2]
        for warning in model.rule.warnings:
            _logger.warning("%s", warning)
        if not (token or host.startswith("127.") or host == "::1"):
            _logger.warning("Anyone who can reach this machine can use the server. Set --token.")
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        _logger.info("Serving %s on %s. Try it at %s/docs.", options.bundle, address, address)
        web.run(make_app(service, token), listener)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="omada serve",
        description="Answer photos over HTTP. POST /predict takes a multipart form with files "
        "under `images`. There are also GET /health, /model, /metrics and /docs.",
    )
    add = parser.add_argument
    add("bundle", type=Path, metavar="BUNDLE", help="what `omada export` wrote, best with --slim")
    add("--host", default="127.0.0.1", help="default: 127.0.0.1, which only this machine reaches")
    add("--port", type=int, default=8000, help="default: 8000; 0 takes any that is free")
    add("--token", help="what clients must send as a bearer token; or set OMADA_TOKEN")
    add("--keep", type=Path, metavar="DIR", help="keep the photos that a person should see")
    add("--threads", type=int, default=0, help="for one photo (default: the cores, less one)")
    file_flags.add_spot_check_flag(parser)
    limits = parser.add_argument_group("limits")
    for name, (kind, meaning) in _LIMITS.items():
        limits.add_argument(f"--max-{name.replace('_', '-')}", type=kind, metavar="N", help=meaning)
    return parser

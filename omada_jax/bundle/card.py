"""The model card: what a bundle is, how well it did, and how to use it."""

import json
import textwrap
from typing import Any

from omada_jax.reports.formats import METRICS
from omada_jax.reports.verdict.findings import Finding, findings_text

_METRICS = {name: METRICS[name] for name in ("accuracy", "nll", "brier", "ece", "ace")}
_UNCERTAINTIES = {
    "swag": "SWAG, as {samples} networks drawn from its posterior",
    "laplace": "A model with a Laplace approximation of its last layer",
    "sngp": "SNGP with {features} random features",
    "mimo": "MIMO with {size} members",
}
_NETWORKS = {
    "own": "a network of the user's own, which `model.stablehlo` holds",
    "pretrained": "a pretrained backbone with a head",
}
_FITTING = {
    "crop": "scaled to fill that size, keeping the centre",
    "pad": "scaled to fit inside that size and padded",
    "stretch": "stretched to that size",
}
_NAMES_SHOWN = 100
_RESIZING = (
    "Pillow antialiases when it shrinks an image, and the model expects that. In OpenCV, shrink "
    "with `INTER_AREA`: `INTER_CUBIC` and `INTER_LINEAR` do not antialias, and can change answers. "
    "In torchvision or TensorFlow, pass `antialias=True`."
)
_SLIM = (
    "`slim.onnx` takes `images`, and gives `logits` [members, batch, classes] without the "
    "temperature, `features` and, if the model has a decision, `familiarity`."
)
_INT8 = (
    " Its weights are quantised to 8 bits. Give it one image at a time, because it rounds by the "
    "range of the whole batch."
)
_SCRIPT = (
    "\n\n`predict.py` goes from image files to actions. It needs Python 3.11 or newer, and no "
    "other part of omada-jax:\n\n"
    "    pip install onnxruntime numpy pillow\n"
    "    python predict.py PHOTOS --out answers.csv"
)
_ON_TEST = (
    "It accepts {answered:.1%} of the test images, and {error:.1%} of those answers are wrong."
)
_RESULTS = {
    "test_scaled": "As exported",
    "test": "Without the temperature",
    "test_float32": "In float32, before quantising",
}
_STABLEHLO = (
    "## StableHLO\n\nA `.stablehlo` file is a program that JAX runs unchecked, so load one only "
    "from a source that you trust. JAX promises to read it in releases up to six months newer than "
    "the one that wrote it, which was {jax}."
)


def model_card(manifest: dict[str, Any]) -> str:
    """Markdown. The user's names stand in code blocks, where they cannot act as markup."""
    sections = ["# Model card", _training(manifest), _images(manifest)]
    if "classifier" in manifest:
        sections += [_classifier(manifest), _backbone(manifest["classifier"])]
        sections += [_results(manifest.get("metrics")), _decision(manifest)]
    if "generator" in manifest:
        sections.append(
            "## Generator\n\n`encoder.onnx` maps images to codes of "
            f"{manifest['generator']['latent_size']} numbers, `decoder.onnx` maps codes to images, "
            "and `latent_classifier.onnx` maps codes to class probabilities. Decoded images can "
            "resemble the training images."
        )
    if "omada_set" in manifest:
        sections.append(
            f"## OMADA set\n\n`omada_set.npz` holds {manifest['omada_set']['size']:,} generated "
            "`images` and their `soft_labels`. Fill half of each training batch from it. The "
            "images can resemble the training images."
        )
    if manifest.keys() & {"classifier", "generator"} and "slim" not in manifest:
        sections.append(_STABLEHLO.format(jax=manifest["versions"]["jax"]))
    return "\n\n".join(filter(None, sections)) + "\n"


def _training(manifest: dict[str, Any]) -> str:
    if "training" not in manifest:
        return "Exported by omada-jax from a classifier in Python, with no record of its training."
    lines = [f"{key}: {_quoted(value)}" for key, value in manifest["training"].items()]
    return "Trained with omada-jax.\n\n" + _block(*lines)


def _images(manifest: dict[str, Any]) -> str:
    shape, names = manifest["preprocessing"], manifest["class_names"]
    more = " (`bundle.json` has the rest)" if len(names) > _NAMES_SHOWN else ""
    fitting = _FITTING[shape["resize"]]
    if "shorter_side" in shape:
        fitting = f"scaled to a shorter side of {shape['shorter_side']} and cropped to its centre"
    return (
        f"## Images and classes\n\nImages are uint8 [batch, {shape['height']}, {shape['width']}, "
        f"{shape['channels']}], {'grey' if shape['channels'] == 1 else 'RGB'}, from 0 to 255. A "
        "file is turned upright by its EXIF tag, laid on the colour "
        f"{tuple(shape['background'])} where it is transparent, and {fitting} "
        f"(Pillow, {shape.get('filter', 'bicubic')}). {_RESIZING}\n\n"
        f"The {len(names)} classes, in order{more}:\n\n" + _block(_quoted(names[:_NAMES_SHOWN]))
    )


def _classifier(manifest: dict[str, Any]) -> str:
    classifier = manifest["classifier"]
    ensemble = classifier["ensemble"]
    if ensemble["passes"]:
        kind = f"MC-dropout over {ensemble['passes']} passes, each with one fixed mask"
    elif own := classifier.get("uncertainty"):
        kind = _UNCERTAINTIES[own["kind"]].format(**own)
        kind += f", in a deep ensemble of {ensemble['copies']}" * (ensemble["copies"] > 1)
    elif ensemble["views"] > 1:
        kind = f"A BatchEnsemble of {ensemble['views']}"
    elif ensemble["copies"] > 1:
        kind = f"A deep ensemble of {ensemble['copies']}"
    else:
        kind = "A single model"
    network = _NETWORKS.get(classifier["network"], f"the `{classifier['network']}` network")
    usage = "`model.onnx` includes the normalisation and the temperature.\n\n" + _block(
        'model = onnxruntime.InferenceSession("model.onnx")',
        'probabilities, logits = model.run(None, {"images": images})',
    )
    if "slim" in manifest:
        usage = _SLIM + _INT8 * manifest["slim"]["int8"]
    if "without_onnx" in classifier:
        usage = "There is no `model.onnx`:\n\n" + _block(classifier["without_onnx"])
    else:
        usage += _SCRIPT
    return (
        f"## Classifier\n\n{kind}, on {network}, with {classifier['parameters']:,} trained "
        f"parameters and a temperature of {classifier['temperature']:.3f}. {usage}"
        "\n\nWith omada-jax, run `omada predict BUNDLE IMAGES --out labels.csv`.\n\n"
        "The confidence is calibrated at best for images like the validation images. On other "
        "images it can be high and wrong."
    )


def _backbone(classifier: dict[str, Any]) -> str:
    if "origin" not in classifier:
        return ""
    origin, sizes = classifier["origin"], classifier["sizes"]
    trained = {0: "unchanged", -1: "all trained further"}.get(
        sizes["tuned"], f"with the last {sizes['tuned']} block(s) trained further"
    )
    facts = _block(
        f"weights: {_quoted(origin['name'])}",
        f"revision: {_quoted(origin['revision'] or 'none, since they came from a folder')}",
        f"licence: {_quoted(origin['licence'] or 'unknown')}",
        f"sha256 of model.safetensors: {_quoted(origin['sha256'])}",
    )
    text = f"## Backbone\n\nThis bundle holds these weights, {trained}, under their licence."
    text += f"\n\n{facts}"
    if sizes["head"] == "kernel":
        text += f"\n\nIts head holds the features of up to {sizes['width']:,} training images."
    return text


def _results(metrics: dict[str, Any] | None) -> str:
    if not metrics:
        return ""
    rows = [["", *(metric.label for metric in _METRICS.values())], ["---"] * (1 + len(_METRICS))]
    for key in filter(metrics.get, _RESULTS):
        figures = (format(metrics[key][name], metric.spec) for name, metric in _METRICS.items())
        rows.append([_RESULTS[key], *figures])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"## Results on {metrics['test']['n']:,} test images\n\n{table}"


def _decision(manifest: dict[str, Any]) -> str:
    if "promises" not in manifest:
        return ""
    lines = [line for text in manifest["promises"] for line in textwrap.wrap(text, 90)]
    title = "Promises"
    if (test := manifest.get("metrics", {}).get("decision", {}).get("test")) and test["answered"]:
        lines.append(_ON_TEST.format(**test))
    if verdict := manifest.get("metrics", {}).get("verdict"):
        title, lines = "Verdict", [findings_text(Finding(**finding) for finding in verdict)]
    return (
        f"## {title}\n\n{_block(*lines)}\n\n`omada predict BUNDLE IMAGES --decide` applies "
        "`decision.json`. Its promises hold for images like the held-out ones. For its "
        "familiarity, the bundle holds features or coarse statistics of some training images."
    )


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _block(*lines: str) -> str:
    return textwrap.indent("\n".join(lines), "    ")

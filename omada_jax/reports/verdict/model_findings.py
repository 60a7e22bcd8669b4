"""The plain answers that open a report."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import special

from omada_jax.reports.inputs import ReportInputs
from omada_jax.reports.tables import class_rows
from omada_jax.reports.verdict.decision_findings import decision_findings, listing
from omada_jax.reports.verdict.findings import Finding, Tone, percent
from omada_jax.reports.verdict.readiness import accuracy, rounded

__all__ = ["Finding", "verdict"]

# Below this share of ambiguous samples, the set mostly adds easy images.
_FEW_AMBIGUOUS, _LOW_AGREEMENT = 0.1, 0.75
# Latent RMS, as a multiple of real images', past which decoded images tend to saturate.
_FAR_FROM_PRIOR = 2.0
# The share of saturated values may exceed real images' by this much.
_MORE_SATURATED = 0.1
# A class is named if it is this much less accurate than the others, or never right in so many rows.
_FAILING_GAP, _FEWEST_TO_FAIL = 0.15, 3
# On rows that all move one way, a test finds differences that are too small to matter.
_NO_SCALING, _NO_CHANGE_IN_NLL, _NO_CHANGE_IN_ECE = 0.01, 0.001, 0.001
# A model adds little if it still makes this share of the mistakes of one constant answer.
_MOST_MISTAKES_LEFT = 2 / 3
# With a tenth of the labels relabelled unchecked, the margin for corrections was too small.
_MANY_RELABELLED = 0.05


def verdict(inputs: ReportInputs) -> list[Finding]:
    """One finding for each question that the inputs can answer."""
    findings = [*_small_test(inputs), *_dominant_class(inputs), _accuracy(inputs)]
    if effort := inputs.metrics.get("effort"):
        tried = "; ".join(
            f"{each['name']}, {percent(each['accuracy'])} and {each['nll']:.3f}"
            for each in effort["tried"]
        )
        detail = f"The held-out accuracy and NLL of each candidate were: {tried}."
        findings.append(Finding("Effort", f"Kept {effort['kept']}", detail))
    if tuning := inputs.metrics.get("tuning"):
        kept = "the tuned model" if tuning["kept"] == "tuned" else "the frozen default"
        findings.append(Finding("Fine-tuning", f"Kept {kept}", tuning["reason"]))
    if inputs.metrics.get("test_copies"):
        findings.append(_copies(inputs))
    findings += [*_failing_classes(inputs), _calibration(inputs), _temperature(inputs)]
    findings += decision_findings(inputs.decision, inputs.noun)
    if inputs.metrics.get("held_out", {}).keys() & {"relabelled", "excluded"}:
        findings.append(_corrections(inputs.metrics["held_out"]))
    if inputs.metrics.get("ood"):
        findings.append(_out_of_distribution(inputs))
    if inputs.metrics.get("shift"):
        findings.append(_shift(inputs))
    if inputs.metrics.get("generator"):
        findings.append(_generator(inputs))
    if inputs.metrics.get("omada_set"):
        findings.append(_omada_set(inputs))
    return findings


def _small_test(inputs: ReportInputs) -> list[Finding]:
    if not inputs.pooled:
        return []
    rows, share, (low, high) = (
        (found := accuracy(inputs)).rows,
        found.share,
        found.interval or (0, 1),
    )
    answer = f"With the held-out {inputs.noun}, right {rounded(share, rows)} of the time"
    detail = (
        f"That is on {rows:,} {inputs.noun}, and its 95% interval is {low:.0%} to {high:.0%}. The "
        f"findings below are about the {inputs.test.rows:,} test {inputs.noun} alone, which are "
        "too few to say much."
    )
    return [Finding("Small test set", answer, detail)]


def _dominant(inputs: ReportInputs) -> int | None:
    """A class that is most of the test set, and at least twice as common as any other."""
    counts = np.bincount(inputs.outcomes.labels, minlength=2)
    second, first = np.sort(counts)[-2:]
    return int(counts.argmax()) if first > counts.sum() / 2 and first >= 2 * second > 0 else None


def _dominant_class(inputs: ReportInputs) -> list[Finding]:
    """Accuracy then says little, and what matters is how far each answer can be trusted."""
    if (number := _dominant(inputs)) is None:
        return []
    rows, outcomes, noun = list(inputs.answer_rows), inputs.outcomes, inputs.noun
    own, is_other = rows.pop(number), outcomes.labels != number
    hidden, name = int((outcomes.predicted[is_other] == number).sum()), repr(own.name)
    answer = f"The answer {name} is never given"
    if own.error is not None:
        answer = f"The answer {name} is wrong {percent(own.error)} of the time"
    detail = (
        f"{name} is {percent(1 - is_other.mean())} of the test {noun}, so accuracy says little of "
        f"the other classes. Of their {is_other.sum():,} {noun}, {hidden:,} are answered {name}."
    )
    if own.accepted_error is not None:
        detail += f" Of the accepted answers {name}, {percent(own.accepted_error)} are wrong."
    if given := sorted((row for row in rows if row.n), key=lambda row: -(row.error or 0)):
        figures = [f"{row.name!r} {percent(row.error or 0)} of {row.n:,}" for row in given]
        detail += f" Wrong among the other answers: {listing(figures)}."
    if never := [repr(row.name) for row in rows if not row.n]:
        detail += f" Never answered: {listing(never)}."
    if not any(promise["kind"] == "class_error" for promise in inputs.decision["promises"]):
        detail += " For a promise about each answer, set decision.class_error or --class-error."
    is_weak = any((row.error or 0) > inputs.target_error for row in (own, *rows))
    tone: Tone = "bad" if hidden > is_other.sum() / 2 else "caution" if is_weak else "plain"
    return [Finding("Errors by answer", answer, detail, tone)]


def _corrections(held_out: Mapping[str, int]) -> Finding:
    counts = [f"{held_out[key]:,} {key}" for key in ("relabelled", "excluded") if key in held_out]
    detail = (
        f"The model learnt from your corrections. In its calibration set, {' and '.join(counts)} "
        "images keep their earlier labels, and mistakes on them count twice, because correcting "
        "only the images that a model gets wrong hides its mistakes. For a promise about checked "
        "labels, check a random sample of new images, and give it to "
        "`omada calibrate --data`."
    )
    answer = "The promises rest on the earlier labels"
    if held_out.get("relabelled", 0) <= _MANY_RELABELLED * held_out["n"]:
        return Finding("Corrections", answer, detail)
    detail += " If so many labels were taken from the audit unchecked, the promises may not hold."
    return Finding("Corrections", answer, detail, "caution")


def _accuracy(inputs: ReportInputs) -> Finding:
    test = inputs.metrics["test"]
    interval = inputs.metrics.get("intervals", {}).get("accuracy")
    majority = np.bincount(inputs.outcomes.labels).max() / test["n"]
    detail = f"Measured on {test['n']:,} test {inputs.noun}"
    if (soft := inputs.test.soft_labels) is not None:
        majority = soft.mean(axis=0).max()
        detail += " with soft labels, where an answer is as right as its share"
    if interval and interval[0] < interval[1]:
        detail += f"; the 95% interval is {interval[0]:.1%} to {interval[1]:.1%}"
    detail += f". Always answering the commonest class would score {majority:.1%}."
    answer = f"Right {percent(test['accuracy'])} of the time"
    tone: Tone = "plain" if test["accuracy"] > majority else "bad"
    adds_little = 1 - test["accuracy"] > _MOST_MISTAKES_LEFT * (1 - majority)
    if adds_little and (number := _dominant(inputs)) is not None:
        how, tone = ("no", "bad") if tone == "bad" else ("little", "caution")
        answer += f", {how} better than always answering {inputs.answer_rows[number].name!r}"
    return Finding("Accuracy", answer, detail, tone)


def _calibration(inputs: ReportInputs) -> Finding:
    test, floor = inputs.metrics["test"], inputs.metrics["noise_floor"]["ece"]
    gap, ece = test["gap"], test["ece"]
    confidence = inputs.outcomes.confidence
    # A small, steady bias shows in the gap before it lifts the ECE above its floor.
    biased = abs(gap) > 3 * math.sqrt((confidence * (1 - confidence)).sum()) / test["n"] + 1e-12
    above_floor = ece > floor["high"] + 1e-12
    detail = (
        f"Mean confidence is {percent(test['confidence'])} and accuracy "
        f"{percent(test['accuracy'])}. The calibration error (ECE) is {ece:.2%}; a perfectly "
        f"calibrated model would score about {floor['mean']:.2%} on this many {inputs.noun}, "
        f"and rarely over {floor['high']:.2%}."
    )
    if not (above_floor or biased):
        if floor["high"] > 0.05:
            detail += " That is a coarse test: a larger test set would tell more."
            return Finding("Confidence", "No miscalibration beyond noise", detail)
        return Finding("Confidence", "Calibrated, to within noise", detail, "good")
    if above_floor and abs(gap) < ece / 2:
        answer = "Overconfident in some ranges, underconfident in others"
    else:
        answer = f"{'Over' if gap < 0 else 'Under'}confident by {100 * abs(gap):.1f} points"
    detail += " This is more than noise." if above_floor else " The gap is more than noise."
    return Finding("Confidence", answer, detail, "bad" if ece > 0.05 else "caution")


def _temperature(inputs: ReportInputs) -> Finding:
    topic = "Temperature scaling"
    before, after = inputs.metrics["test"], inputs.metrics.get("test_scaled")
    if own := inputs.metrics.get("applied_temperature"):
        return Finding(topic, "Applied already", f"All figures are at the model's own, {own:.3g}.")
    if not after:
        detail = "It is fitted on validation predictions, and none were given."
        return Finding(topic, "Not tried", detail)
    if inputs.temperature == 1:
        return Finding(topic, "Left at 1", "The validation set gave no ground for changing it.")
    detail = (
        f"A temperature of {inputs.temperature:.3g}, fitted on validation data, takes the test ECE "
        f"from {before['ece']:.2%} to {after['ece']:.2%} and the NLL from {before['nll']:.3f} to "
        f"{after['nll']:.3f}."
    )
    # Paired by row, which is far sharper than comparing two intervals.
    change = inputs.scaled_outcomes.nll - inputs.outcomes.nll
    if abs(math.log(inputs.temperature)) < _NO_SCALING or (
        abs(change.mean()) < _NO_CHANGE_IN_NLL
        and abs(after["ece"] - before["ece"]) < _NO_CHANGE_IN_ECE
    ):
        return Finding(topic, "No change", detail)
    if abs(change.mean()) <= 1.96 * change.std() / math.sqrt(len(change)):
        return Finding(topic, "No clear gain", f"{detail} The change in NLL is within noise.")
    if change.mean() > 0:
        detail += " The validation set may be too small, or unlike the test set."
        return Finding(topic, "It makes things worse", detail, "bad")
    if after["ece"] > before["ece"]:
        return Finding(topic, "It helps the NLL but not the ECE", detail, "caution")
    floor = inputs.metrics.get("noise_floor_scaled", {}).get("ece")
    if floor:
        side = "more than" if after["ece"] > floor["high"] else "within"
        detail += f" The error that remains is {side} noise."
    return Finding(topic, "It helps", detail, "good")


def _failing_classes(inputs: ReportInputs) -> list[Finding]:
    outcomes, classes = inputs.outcomes, inputs.test.classes
    rows = np.bincount(outcomes.labels, minlength=classes)
    right = np.bincount(outcomes.labels, outcomes.predicted == outcomes.labels, classes)
    own = right / np.maximum(rows, 1)
    # Smoothed, so that one slip beside flawless classes is not called more than chance.
    others = (right.sum() - right + 1) / (rows.sum() - rows + 2)
    chance = special.bdtr(right, rows, others)
    fails = (rows > 0) & (own < others - _FAILING_GAP) & (chance < 0.05 / classes)
    fails |= (rows >= _FEWEST_TO_FAIL) & (right == 0)
    worst = sorted(np.flatnonzero(fails), key=lambda number: own[number])
    if not worst:
        return []
    figures = class_rows(outcomes, inputs.class_names)
    named = [
        f"{row.name!r} is right for {right[n]:,.0f} of {row.n:,} {inputs.noun} "
        f"({percent(own[n])}; most often taken for {row.confused_with!r})"
        for n, row in ((n, figures[n]) for n in worst)
    ]
    detail = f"{listing(named)}. A promise over all answers says nothing of any one class."
    verb = "Fails" if own[worst[0]] < 0.5 else "Much weaker"
    answer = f"{verb} on {listing([repr(figures[n].name) for n in worst])}"
    return [Finding("Classes", answer, detail, "bad" if verb == "Fails" else "caution")]


def _copies(inputs: ReportInputs) -> Finding:
    test, without = inputs.metrics["test"], inputs.metrics.get("test_without_copies")
    detail = (
        f"{inputs.metrics['test_copies']:,} of {test['n']:,} test {inputs.noun} have a copy or "
        f"another shot of their object among the training or validation {inputs.noun}. "
    )
    if not without:
        detail += "The figures say nothing of new ones."
        return Finding("Copies", "The whole test set has copies elsewhere", detail, "bad")
    detail += (
        f"Without them, accuracy goes from {percent(test['accuracy'])} to "
        f"{percent(without['accuracy'])}, NLL from {test['nll']:.3f} to {without['nll']:.3f} and "
        f"ECE from {test['ece']:.2%} to {without['ece']:.2%}. The promises are judged without them."
    )
    answer = f"Without copies, right {percent(without['accuracy'])} of the time"
    flattered = test["accuracy"] - without["accuracy"] > 0.02
    return Finding("Copies", answer, detail, "bad" if flattered else "plain")


def _out_of_distribution(inputs: ReportInputs) -> Finding:
    ood, topic = inputs.metrics["ood"], "Unfamiliar inputs"
    detail = (
        f"On {ood['n']:,} out-of-distribution {inputs.noun}, mean confidence is "
        f"{ood['mean_confidence']:.1%} and AUROC {ood['auroc']:.3f} (0.5 is chance). A threshold "
        f"that accepts 95% of the test set lets {ood['fpr_at_95_tpr']:.1%} of them through."
    )
    if ood["auroc"] >= 0.9:
        return Finding(topic, "Confidence tells most of them apart", detail, "good")
    if ood["auroc"] >= 0.7:
        return Finding(topic, "Confidence tells only some of them apart", detail, "caution")
    return Finding(topic, "Confidence does not tell them apart reliably", detail, "bad")


def _shift(inputs: ReportInputs) -> Finding:
    shift, test = inputs.metrics["shift"], inputs.metrics["test"]
    detail = (
        f"Averaged over {len(shift['corruptions'])} corruptions at every severity. Clean "
        f"{inputs.noun} give {test['accuracy']:.1%} and {test['ece']:.2%}."
    )
    answer = f"Accuracy {shift['accuracy']:.1%}, ECE {shift['ece']:.2%}"
    return Finding("Corrupted inputs", answer, detail)


def _generator(inputs: ReportInputs) -> Finding:
    generator = inputs.metrics["generator"]
    detail = (
        f"Reconstructions are off by {generator['reconstruction_error']:.3f} a pixel, against "
        f"{generator['mean_image_error']:.3f} for the mean image, and "
        f"{generator['class_kept']:.0%} keep their class. The latent classifier is right "
        f"{generator['latent_accuracy']:.1%} of the time."
    )
    if "kid" in generator:
        detail += (
            f" From held-out images to decoded ones, KID is {generator['kid']:.2f} (0 is perfect, "
            f"and blurred thumbnails score {generator['kid_of_thumbnails']:.2f}), precision "
            f"{generator['precision']:.0%} and recall {generator['recall']:.0%}."
        )
    elif "skipped" in generator:
        detail += f" {generator['skipped']}"
    if generator.get("problems"):
        detail = " ".join([*generator["problems"], detail])
        return Finding("Generator", "Not good enough to trust", detail, "bad")
    if generator["latent_accuracy"] < inputs.metrics["test"]["accuracy"] - 0.05:
        detail += " Labels from a weaker classifier can cost the trained one accuracy."
        return Finding("Generator", "Usable, but a weak source of labels", detail, "caution")
    return Finding("Generator", "Good enough to trust", detail, "good")


def set_faults(
    samples: Mapping[str, float], real_rms: float | None = None, usual: str = "the prior"
) -> list[str]:
    """Given the `omada_set` of the metrics. These deserve a warning, and do not stop a run."""
    expected = _LOW_AGREEMENT * samples.get("judge_accuracy", 1)
    far = _FAR_FROM_PRIOR * max(real_rms or 1, 1)
    more_saturated = samples.get("saturated", 0) - samples.get("saturated_in_real", 0)
    found = {
        "many labels do not fit their images": samples.get("label_agreement", 1) < expected,
        "few are ambiguous": samples.get("really_ambiguous", samples["ambiguous"]) < _FEW_AMBIGUOUS,
        f"they lie far from {usual}": samples.get("latent_rms", 0) > far,
        "their pixels are saturated": more_saturated > _MORE_SATURATED,
    }
    return [fault for fault, applies in found.items() if applies]


def _omada_set(inputs: ReportInputs) -> Finding:
    samples = inputs.metrics["omada_set"]
    real_rms = (inputs.metrics.get("generator") or {}).get("latent_rms")
    usual = inputs.latent_wording.centre
    detail = f"{samples['ambiguous']:.1%} of {samples['size']:,} samples have a top probability "
    detail += "under 0.9"
    if has_paths := "reached_target" in samples:  # Those of attack.set have none.
        detail += (
            f", and {samples['reached_target']:.1%} of paths reached their target. The samples' "
            f"latent RMS is {samples['latent_rms']:.2f}; {usual}'s is 1"
            + (f" and real images' {real_rms:.2f}" if real_rms else "")
        )
    detail += "."
    if "judge_accuracy" in samples:
        detail += (
            f" A separate classifier, which is right on {samples['judge_accuracy']:.0%} of real "
            f"images, agrees with {samples['label_agreement']:.0%} of the labels that it judged. "
            f"{samples['saturated']:.0%} of the pixel values are saturated, against "
            f"{samples['saturated_in_real']:.0%} in real images."
        )
    if "really_ambiguous" in samples:
        detail += f" {samples['really_ambiguous']:.1%} are ambiguous in both label and image."
    if samples.get("problems"):
        detail = " ".join([*samples["problems"], detail])
        return Finding("OMADA samples", "Not good enough to train on", detail, "bad")
    faults = set_faults(samples, real_rms, usual)
    if faults and has_paths:
        detail += " Entropy sampling or shorter paths keep samples nearer the class boundaries."
        detail += " With attack.teachers, the images themselves are labelled."
    if faults:
        return Finding("OMADA samples", ", and ".join(faults).capitalize(), detail, "caution")
    answer = (
        f"{samples['ambiguous']:.0%} are ambiguous" + f", and they stay near {usual}" * has_paths
    )
    return Finding("OMADA samples", answer, detail, "good")

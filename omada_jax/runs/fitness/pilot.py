"""A pilot's pass marks. They ask whether each phase is learning, and not whether it is done."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from omada_jax.errors import Unfit
from omada_jax.reports.terminal import as_text
from omada_jax.runtime import devices
from omada_jax.storage import files

if TYPE_CHECKING:
    from omada_jax.runs.plan import Plan


class Mark(NamedTuple):
    check: str
    value: float
    least: float
    remedy: str

    @property
    def passed(self) -> bool:
        return self.value >= self.least


def marks(metrics: Mapping[str, Any], classes: int) -> list[Mark]:
    """For the phases that the metrics have. None of them looks at the test set."""
    learning = 1 / classes + 0.05 * (1 - 1 / classes)
    longer = "raise generator.steps, which continues the training"
    found = []
    if own := metrics.get("generator"):
        found += [
            Mark("generator: latent accuracy", own["latent_accuracy"], learning, longer),
            Mark("generator: variety, beside real images", own["spread"], 0.5, longer),
            Mark("generator: detail, beside real images", own["detail"], 0.4, longer),
            Mark(
                "generator: mean image's error ÷ reconstructions'",
                own["mean_image_error"] / max(own["reconstruction_error"], 1e-9),
                1.0,
                f"{longer}, or set generator.reconstruction_weight=30",
            ),
        ]
    if "reached_target" in (own := metrics.get("omada_set", {})):
        arrived = own["reached_target"]
        found.append(Mark("set: paths that arrive", arrived, 0.5, "raise attack.steps"))
    accuracy, remedy = metrics["held_out"]["accuracy"], "raise train.epochs, or lower the rate"
    return [*found, Mark("classifier: validation accuracy", accuracy, learning, remedy)]


def conclude(plan: Plan, metrics: Mapping[str, Any]) -> None:
    """Prints the marks and writes them to pilot.json. A miss ends the run as an unfit one."""
    found = marks(metrics, plan.dataset.num_classes)
    if devices.is_main_host():
        rows = [
            [m.check, f"{m.value:.3f}", f"{m.least:.3f}", "pass" if m.passed else "FAIL"]
            for m in found
        ]
        print(f"\n{as_text([['Pilot', 'measured', 'pass mark', 'result'], *rows])}", flush=True)
        listed = [mark._asdict() | {"passed": mark.passed} for mark in found]
        files.write_json(plan.workdir / "pilot.json", listed)
    missed = [mark for mark in found if not mark.passed]
    if missed and plan.settings.runtime.stop_if_unfit:
        raise Unfit(
            f"Every phase ran, but the pilot missed {len(missed)} of its {len(found)} pass marks. "
            "Before you start the whole run:\n"
            + "\n".join(f"  for {mark.check!r}, {mark.remedy}." for mark in missed)
        )

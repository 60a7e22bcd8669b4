"""The monitor at a promise of 5%, on simulated verdicts."""

from typing import Any

import numpy as np

from omada_jax import Monitor

_RUNS = 10_000


def measure() -> dict[str, Any]:
    rng = np.random.default_rng(0)

    def alarms(*stretches: tuple[int, float]) -> np.ndarray:
        rates = np.concatenate([np.full(*stretch) for stretch in stretches])
        runs = (Monitor(0.05).update(rng.random(len(rates)) < rates) for _ in range(_RUNS))
        return np.array([run.broken_at or np.inf for run in runs])

    at_target = alarms((5000, 0.05))
    found: dict[str, Any] = {f"false alarms by {n}": np.mean(at_target <= n) for n in (2000, 5000)}
    for before, rate in ((0, 0.15), (1000, 0.15), (5000, 0.15), (0, 0.08)):
        delays = alarms((before, 0.05), (2000 if rate < 0.1 else 500, rate)) - before
        delays = delays[delays > 0]
        found[f"{rate:.0%} after {before}"] = {
            "within 150": round(np.mean(delays <= 150), 3),
            "median": float(np.quantile(delays, 0.5, method="higher")),
            "nine in ten": float(np.quantile(delays, 0.9, method="higher")),
        }
    return found

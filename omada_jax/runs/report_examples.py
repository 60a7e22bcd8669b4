"""The held-out images, as a run's report shows them when its test set is small."""

from omada_jax.data import Dataset, Split
from omada_jax.decision import Decision
from omada_jax.evaluation.held_out import HeldOut
from omada_jax.evaluation.outcomes import outcomes_of
from omada_jax.reports.examples import Examples


def held_out_examples(held_out: HeldOut, dataset: Dataset, decision: Decision) -> Examples | None:
    """Only the rows behind the promise, since images that were chosen as hard are not typical."""
    rows = held_out.rows_for_promises
    if not len(rows):
        return None
    trained = len(dataset.train) if held_out.cross_fitted else 0

    def place(number: int) -> tuple[Split, int]:
        row = int(rows[number])
        return (dataset.train, row) if row < trained else (dataset.validation, row - trained)

    def name(number: int) -> str:
        split, row = place(number)
        names = split.names or split.origins
        return names[row] if names else f"held-out row {row}"

    predictions = held_out.predictions.take(rows)
    return Examples(
        outcomes_of(predictions),
        name,
        lambda number: place(number)[0].images[place(number)[1]],
        decision.answer(predictions),
    )

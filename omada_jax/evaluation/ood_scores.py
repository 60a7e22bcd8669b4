"""Seven scores of how familiar an image is, and OpenOOD's measures of how well each one works.

Every score is higher for familiar images.
"""

import numpy as np
from scipy import linalg, special

SCORES = ("msp", "max_logit", "energy", "entropy", "mutual_information", "mahalanobis", "knn")
MEASURES = ("auroc", "aupr", "aupr_in", "fpr95")
_NEIGHBOUR = 50  # OpenOOD's default.
_NUMBERS_AT_ONCE = 1 << 24


def of_logits(logits: np.ndarray) -> dict[str, np.ndarray]:
    """The five scores that need only logits [members, images, classes]."""
    rows = max(1, _NUMBERS_AT_ONCE // logits[:, 0].size)
    parts = [_of_logits(logits[:, at : at + rows]) for at in range(0, logits.shape[1], rows)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _of_logits(logits: np.ndarray) -> dict[str, np.ndarray]:
    logits = logits.astype(np.float64)
    members, mean_logits = special.softmax(logits, axis=-1), logits.mean(axis=0)
    pooled = members.mean(axis=0)
    entropy = special.entr(pooled).sum(axis=-1)
    return {
        "msp": pooled.max(axis=-1),
        "max_logit": mean_logits.max(axis=-1),
        "energy": special.logsumexp(mean_logits, axis=-1),
        "entropy": -entropy,
        "mutual_information": special.entr(members).sum(axis=-1).mean(axis=0) - entropy,
    }


class TrainingFeatures:
    """One network's features of its training images, which give the two scores of distance."""

    def __init__(self, features: np.ndarray, labels: np.ndarray):
        classes, of_row = np.unique(labels, return_inverse=True)
        exact = features.astype(np.float64)
        means = np.stack([exact[of_row == number].mean(axis=0) for number in range(len(classes))])
        exact -= means[of_row]
        # A pseudo-inverse, since units that never fire leave the covariance singular.
        variances, axes = linalg.eigh(exact.T @ exact / len(exact))
        kept = variances > variances.max() * len(variances) * np.finfo(np.float64).eps
        self._whitening = axes[:, kept] / np.sqrt(variances[kept])
        self._means, self._units = means @ self._whitening, _unit_length(features)

    def scores(self, features: np.ndarray) -> dict[str, np.ndarray]:
        neighbour = min(_NEIGHBOUR, len(self._units))
        return {
            "mahalanobis": -_squared_distance(features @ self._whitening, self._means, 1),
            "knn": -_squared_distance(_unit_length(features), self._units, neighbour),
        }


def _unit_length(features: np.ndarray) -> np.ndarray:
    return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)


def _squared_distance(queries: np.ndarray, points: np.ndarray, rank: int) -> np.ndarray:
    """From each query to the point that is `rank`-th nearest, counted from 1."""
    rows, lengths, found = max(1, _NUMBERS_AT_ONCE // len(points)), (points**2).sum(axis=1), []
    for part in np.split(queries, range(rows, len(queries), rows)):
        nearest = np.partition(lengths - 2 * part @ points.T, rank - 1, axis=1)[:, rank - 1]
        found.append(nearest + (part**2).sum(axis=1))
    return np.concatenate(found)


def detection(familiar: np.ndarray, unfamiliar: np.ndarray) -> dict[str, float]:
    """The `MEASURES` of one score. The unfamiliar images are the positives, but for `aupr_in`."""
    from sklearn import metrics  # Imported late, since it takes a second.

    scores = np.concatenate([familiar, unfamiliar])
    is_unfamiliar = np.arange(len(scores)) >= len(familiar)

    def area_under_precision(positive: np.ndarray, scores: np.ndarray) -> float:
        precision, recall, _ = metrics.precision_recall_curve(positive, scores)
        return float(metrics.auc(recall, precision))

    false_alarms, caught, _ = metrics.roc_curve(is_unfamiliar, -scores)
    return {
        "auroc": float(metrics.auc(false_alarms, caught)),
        "aupr": area_under_precision(is_unfamiliar, -scores),
        "aupr_in": area_under_precision(~is_unfamiliar, scores),
        "fpr95": float(false_alarms[caught >= 0.95][0]),
    }

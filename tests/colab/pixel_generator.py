"""An explorer over a generator whose codes are the pixels themselves."""

import numpy as np
from scipy import special

import omada_jax


class PixelGenerator:
    def __init__(self, dataset):
        self.shape = self.architecture = dataset.image_shape
        codes, labels = self.encode(dataset.train.images), dataset.train.labels
        self.variables = np.stack([codes[labels == k].mean(axis=0) for k in np.unique(labels)])

    def encode(self, images):
        return images.reshape(len(images), -1).astype(np.float32) / 255

    def decode(self, z):
        return (z.clip(0, 1) * 255).round().astype(np.uint8).reshape(-1, *self.shape)

    def pure_logits(self, means, z):
        return -((z[..., None, :] - means) ** 2).mean(axis=-1) * 100

    def classify(self, z):
        return special.softmax(self.pure_logits(self.variables, z), axis=-1)


def make_explorer(names=("cat", "dog", "eel"), channels=1, **settings):
    """Each class is bright in a row of its own."""
    labels = np.repeat(np.arange(len(names)), [60] + [20] * (len(names) - 1))
    images = np.random.default_rng(0).integers(0, 60, (len(labels), 12, 12, channels), np.uint8)
    images[np.arange(len(labels)), labels] += 190
    images[:, [0, 0, -1, -1], [0, -1, 0, -1]] = 0
    dataset = omada_jax.from_arrays(images, labels, class_names=list(names))
    return omada_jax.Explorer(PixelGenerator(dataset), dataset, **{"steps": 100} | settings)

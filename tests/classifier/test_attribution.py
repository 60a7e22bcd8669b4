import numpy as np

from omada_jax.classifier.attribution import Attribution


class LooksAtOneSpot:
    def logits(self, images):
        spot = images[:, 4:8, 20:28].mean(axis=(1, 2, 3)) / 50
        return np.stack([spot, np.zeros(len(images))], axis=1)[None]


def test_covering_finds_the_spot_that_decides():
    image = np.zeros((32, 32, 3), np.uint8)
    image[4:8, 20:28] = image[24:, :8] = 255
    found = Attribution(LooksAtOneSpot())(image, 0)
    assert np.unravel_index(found.argmax(), found.shape) in [(0, 5), (0, 6), (1, 5), (1, 6)]
    assert found.max() == 1 and not found[4:].any()

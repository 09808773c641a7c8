"""Bright blocks on noise, with their masks."""

import numpy as np
from PIL import Image

TINY = ("--width", 0.25, "--device", "cpu")


def blocks(seed, shape=(16, 16), classes=2):
    """Return an image and its class numbers. Each class is a block of its own brightness."""
    rng, mask = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    for number in range(1, classes):
        corner = [rng.integers(side - side // 3) for side in shape]
        mask[tuple(slice(at, at + side // 3) for at, side in zip(corner, shape, strict=True))] = (
            number
        )
    return (rng.integers(0, 40, shape) + 200 // (classes - 1) * mask).astype(np.uint8), mask


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path)
    return path


def write_pairs(root, images="images/{}.png", masks="masks/{}.png", seeds=range(6), **options):
    encode = options.pop("encode", lambda mask: 255 * mask)
    for seed in seeds:
        image, mask = blocks(seed, (16 + seed % 3, 16 + 3 * (seed % 2)), **options)
        save(root / images.format(seed), image)
        save(root / masks.format(seed), encode(mask))
    return root


def balls(seed, shape=(48, 48), radii=(4, 6), tries=60):
    """Return a noisy image of balls that are brightest in the middle, and their numbers.

    Each new one is laid against an earlier one, so they all touch.
    """
    rng, places = np.random.default_rng(seed), np.moveaxis(np.indices(shape), 0, -1)
    found = [(np.array(shape) / 2, radii[1])]
    for _ in range(tries):
        (centre, size), radius = found[rng.integers(len(found))], rng.uniform(*radii)
        way = rng.normal(size=len(shape))
        centre = centre + 0.9 * (size + radius) * way / np.linalg.norm(way)
        apart = all(np.linalg.norm(centre - c) > 0.89 * (radius + r) for c, r in found)
        if apart and (centre > 0).all() and (centre < np.array(shape) - 1).all():
            found.append((centre, radius))
    depth, numbers = np.zeros(shape), np.zeros(shape, np.uint16)
    for number, (centre, radius) in zip(rng.permutation(len(found)) + 1, found, strict=True):
        box = tuple(slice(max(int(at - radius), 0), int(at + radius) + 2) for at in centre)
        own = 1 - np.linalg.norm(places[box] - centre, axis=-1) / radius
        numbers[box][own > depth[box]] = number
        depth[box] = np.maximum(depth[box], own)
    image = (numbers > 0) * (100 + 80 * depth) + rng.normal(40, 10, shape)
    return image.clip(0, 255).astype(np.uint8), numbers

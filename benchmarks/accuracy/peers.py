"""What a capable user would write without satseg's trainer.

Both get satseg's aligned bands and rasterized labels, and may spend the whole budget on fitting.
"""

import math
import time

import numpy as np
import segmentation_models_pytorch as smp
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from torch.nn import functional

import satseg
from satseg.core.raster import Raster
from satseg.core.rules import Decoding
from satseg.training.ground import Ground

PATCH_PX, BATCH_SIZE, LEARNING_RATE = 256, 4, 1e-3
BOOSTED_PIXELS, MOST_TREES, TREES_AT_ONCE = 500_000, 300, 50


def smp_unet(task, seed, minutes):
    """ImageNet ResNet-18, cross-entropy plus Dice, AdamW on a cosine that ends with the budget."""
    images, labels, standardise = _training_arrays(task)
    exclusive, classes = task.data.labels.exclusive, len(task.data.classes)
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    network = smp.Unet("tu-resnet18", in_channels=len(task.inputs), classes=classes)
    optimizer = torch.optim.AdamW(network.parameters())
    start, steps = time.monotonic(), 0
    while (progress := (time.monotonic() - start) / (60 * minutes)) < 1:
        warmth = min(0.05 + progress / 0.03, 1)
        rate = LEARNING_RATE * warmth * (1 + math.cos(math.pi * progress)) / 2
        optimizer.param_groups[0]["lr"] = rate
        patches = [_patch(images, labels, random) for _ in range(BATCH_SIZE)]
        inputs, truth = (torch.from_numpy(np.stack(part)) for part in zip(*patches, strict=True))
        optimizer.zero_grad()
        _loss(network(inputs), truth[:, :-1], truth[:, -1:], exclusive).backward()
        optimizer.step()
        steps += 1

    def probabilities(array):
        maps = satseg.predict_tiled(network, standardise(array), precision="float32")
        # Sigmoids rank the classes as the softmax does.
        return maps == maps.max(axis=0) if exclusive else maps

    return _predictions(task, probabilities), steps


def boosted_trees(task, seed, minutes):
    """scikit-learn's histogram boosting on single pixels, one classifier a class.

    Where classes may overlap, each one's threshold is the best on other training pixels.
    """
    images, labels, standardise = _training_arrays(task)
    pixels, truth = (
        np.concatenate([a.reshape(len(a), -1)[:, own[-1].ravel() > 0].T for a, own in pairs])
        for pairs in (zip(images, labels, strict=True), zip(labels, labels, strict=True))
    )
    order = np.random.default_rng(seed).permutation(len(pixels))
    fitted, spare = np.array_split(order[: 2 * BOOSTED_PIXELS], 2)
    targets = truth[:, :-1].T > 0.5
    seconds = 60 * minutes / len(targets)
    forests = [_boost(pixels[fitted], own[fitted], seed, seconds) for own in targets]

    def chances(rows):
        return np.stack([f.predict_proba(rows)[:, 1] if f else 0 * rows[:, 0] for f in forests])

    pairs = zip(chances(pixels[spare]), targets[:, spare], strict=True)
    thresholds = np.array([_best_threshold(*pair) for pair in pairs])

    def masks(array):
        maps = chances(standardise(array).reshape(len(array), -1).T).reshape(-1, *array.shape[1:])
        exclusive = task.data.labels.exclusive
        return maps == maps.max(axis=0) if exclusive else maps > thresholds[:, None, None]

    return _predictions(task, masks), sum(forest.n_iter_ for forest in forests if forest)


def _training_arrays(task):
    """Standardised images, labels with the weight last, and the function that standardises."""
    images, labels = [], []
    for scene in map(task.data.get, task.split.train):
        ground = Ground(scene, scene.grid, task.data.labels, None, task.inputs, task.data.classes)
        raster = ground.imagery(scene.grid.window)
        images.append(raster.array)
        labels.append(ground.labels(scene.grid.window, raster.valid).astype(np.float32) / 255)
    sample = np.hstack([a[:, own[-1] > 0][:, ::50] for a, own in zip(images, labels, strict=True)])
    mean, spread = sample.mean(axis=1)[:, None, None], sample.std(axis=1)[:, None, None]

    def standardise(array):
        return (array - mean) / spread * array.any(axis=0)

    return list(map(standardise, images)), labels, standardise


def _patch(images, labels, random):
    """A random crop under a random symmetry, at least a quarter of it labelled."""
    while True:
        index, turns, step = (
            random.integers(len(images)),
            random.integers(4),
            random.choice([1, -1]),
        )
        top, left = (random.integers(side - PATCH_PX + 1) for side in images[index].shape[1:])
        crop = np.s_[:, top : top + PATCH_PX, left : left + PATCH_PX]
        if labels[index][crop][-1].mean() > 0.25:
            return [np.rot90(a[index][crop], turns, (1, 2))[:, ::step] for a in (images, labels)]


def _loss(logits, targets, weights, exclusive):
    if exclusive:
        chances = logits.softmax(dim=1)
        entropy = -(targets * logits.log_softmax(dim=1)).sum(dim=1, keepdim=True)
    else:
        chances = logits.sigmoid()
        entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    dice = smp.losses.DiceLoss("multilabel", from_logits=False)
    return (entropy * weights).mean() + dice(chances * weights, targets * weights)


def _boost(pixels, targets, seed, seconds):
    """Add trees until they stop helping or the time is spent. None for an absent class."""
    if targets.sum() < 20:
        return None
    forest = HistGradientBoostingClassifier(warm_start=True, l2_regularization=1, random_state=seed)
    deadline = time.monotonic() + seconds
    for trees in range(TREES_AT_ONCE, MOST_TREES + 1, TREES_AT_ONCE):
        forest.set_params(max_iter=trees).fit(pixels, targets)
        if forest.n_iter_ < trees or time.monotonic() > deadline:
            break
    return forest


def _best_threshold(chances, truth):
    def jaccard(level):
        return ((chances > level) & truth).sum() / max(((chances > level) | truth).sum(), 1)

    return max(np.arange(0.5, 0.01, -0.02), key=jaccard)


def _predictions(task, maps_of):
    predictions = []
    for scene in map(task.data.get, task.split.validation):
        image = scene.read(task.inputs)
        maps = maps_of(image.array) * image.valid
        predictions.append(
            Raster(maps, scene.grid, task.data.classes, image.valid, scene.id, Decoding())
        )
    return predictions

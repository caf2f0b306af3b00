"""The second-place system of Safe Passage, on torchvision's Faster R-CNN.

It has D4 in training and at test time, overlapping tiles merged by non-maximum suppression, and
boxes made from points and a size for each class. For a CPU, an ImageNet ResNet-18 with a narrow
pyramid in bfloat16 takes the place of VGG-16, and it sees satseg's working pixels.
"""

import math
import time

import numpy as np
import shapely
import timm
import torch
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import (
    FeaturePyramidNetwork,
    MultiScaleRoIAlign,
    batched_nms,
    box_area,
    box_iou,
)

from satseg.core.objects import Objects
from satseg.core.window import Window
from satseg.model.spec import working_grid
from satseg.nets.d4 import D4
from satseg.nets.hardware import cpu_has_bfloat16
from satseg.nets.pretrained import spread_rgb_filters

PATCH_PX, BATCH_SIZE, LEARNING_RATE = 160, 4, 1e-3
TILE_PX, OVERLAP_PX, SAME_OBJECT_IOU = 512, 64, 0.3


class Backbone(torch.nn.Module):
    out_channels = 64

    def __init__(self, inputs):
        super().__init__()
        options = {"features_only": True, "out_indices": (1, 2, 3)}
        self.body = timm.create_model("resnet18", in_chans=len(inputs), **options)
        weights = timm.create_model("resnet18", pretrained=True, **options).state_dict()
        self.body.load_state_dict(spread_rgb_filters(weights, self.body.state_dict(), inputs))
        self.pyramid = FeaturePyramidNetwork(self.body.feature_info.channels(), self.out_channels)
        self.to(memory_format=torch.channels_last)

    def forward(self, images):
        with torch.autocast("cpu", enabled=cpu_has_bfloat16()):
            stages = self.body(images.contiguous(memory_format=torch.channels_last))
            levels = self.pyramid(dict(zip("012", stages, strict=True)))
        return {name: level.float().contiguous() for name, level in levels.items()}


class FasterRcnn:
    """`spec` is a satseg member's, for the same inputs, scaling and pixel size."""

    def __init__(self, data, spec):
        self.data, self.spec = data, spec
        torch.manual_seed(0)
        count = len(spec.inputs)
        self.network = FasterRCNN(
            Backbone(spec.inputs),
            len(spec.classes) + 1,
            image_mean=[0] * count,
            image_std=[1] * count,
            rpn_anchor_generator=AnchorGenerator(((16,), (28,), (48,)), ((0.5, 1, 2),) * 3),
            box_roi_pool=MultiScaleRoIAlign(list("012"), 7, 2),
            rpn_pre_nms_top_n_train=300,
            rpn_post_nms_top_n_train=200,
            rpn_post_nms_top_n_test=300,
            box_batch_size_per_image=48,
            box_detections_per_img=300,
        )
        self.network.transform.resize = lambda image, target: (image, target)

    def fit(self, regions, minutes):
        """Reading the scenes is not counted. Gives the number of steps."""
        assert all(region is None for region in regions.values()), "it trains on whole scenes"
        scenes = [(self._pixels(self.data[i]), *self._boxes(self.data[i])) for i in regions]
        random, start, steps = np.random.default_rng(0), time.monotonic(), 0
        optimizer = torch.optim.AdamW(
            self.network.train().parameters(), weight_decay=0.05, fused=True
        )
        while (progress := (time.monotonic() - start) / (60 * minutes)) < 1:
            warmth = min(0.05 + progress / 0.03, 1)
            optimizer.param_groups[0]["lr"] = (
                LEARNING_RATE * warmth * math.cos(math.pi * progress / 2) ** 2
            )
            chosen = random.integers(len(scenes), size=BATCH_SIZE)
            images, targets = zip(*(_patch(*scenes[n], random) for n in chosen), strict=True)
            optimizer.zero_grad()
            sum(self.network(list(images), list(targets)).values()).backward()
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 10)
            optimizer.step()
            steps += 1
        self.network.eval()
        return steps

    @torch.inference_mode()
    def detect(self, scene):
        image, parts = self._pixels(scene), []
        whole, step = Window.covering(image.shape[1:]), TILE_PX - OVERLAP_PX
        starts = Window.covering([max(side - OVERLAP_PX, 1) for side in whole.shape])
        for top, left, _, _ in starts.blocks(step, step):
            tile = image[Window(top, left, top + TILE_PX, left + TILE_PX).overlap(whole).slices]
            for symmetry in D4:
                (found,) = self.network([symmetry.apply(tile)])
                boxes = _flipped(_transposed(found["boxes"], symmetry), symmetry, tile.shape[1:])
                parts.append(
                    (boxes + torch.tensor([left, top] * 2), found["scores"], found["labels"])
                )
        boxes, scores, labels = map(torch.cat, zip(*parts, strict=True))
        kept = batched_nms(boxes, scores, torch.zeros_like(labels), SAME_OBJECT_IOU)
        # An object that only one view saw is less sure: its score is the mean over the views.
        views = torch.cat(
            [torch.full((len(part[1]),), n % len(D4)) for n, part in enumerate(parts)]
        )
        agreeing = (box_iou(boxes[kept], boxes) > 0.5) * scores
        votes = torch.zeros(len(kept), len(D4)).scatter_reduce(
            1, views.expand_as(agreeing), agreeing, "amax"
        )
        classes = np.array(self.spec.classes, object)[labels[kept].numpy() - 1]
        found = Objects(shapely.box(*boxes[kept].numpy().T), classes, votes.mean(dim=1).numpy())
        return found.moved(~scene.grid.transform @ self._grid(scene).transform)

    def _grid(self, scene):
        spec = self.spec
        return working_grid(scene, spec.pixel_size_m, spec.downscale, square=spec.square_pixels)

    def _pixels(self, scene):
        raster = scene.read(self.spec.inputs, grid=self._grid(scene))
        return torch.from_numpy(self.spec.standardise(raster))

    def _boxes(self, scene):
        """A point becomes a square whose side is 1.5 times its class's match radius."""
        found, grid = self.data.labels.objects(scene), self._grid(scene)
        radii = self.data.labels.match_radii(self.data)
        reach = 0.75 * np.array([radii.px(name, scene.grid) for name in found.classes])
        shapes = np.where(
            shapely.area(found.geometry) > 0, found.geometry, shapely.buffer(found.geometry, reach)
        )
        placed = Objects.labelled(shapely.envelope(shapes), found.classes).moved(
            ~grid.transform @ scene.grid.transform
        )
        labels = [self.spec.classes.index(name) + 1 for name in found.classes]
        return torch.tensor(shapely.bounds(placed.geometry)).float(), torch.tensor(labels).long()


def _patch(image, boxes, labels, random):
    """Half of the patches are placed on an object, as satseg's are."""
    size = np.array(image.shape[:0:-1])
    aim = random.random(2) * size
    if len(boxes) and random.random() < 0.5:
        aim = boxes[random.integers(len(boxes))].view(2, 2).mean(dim=0).numpy()
    left, top = np.clip(
        aim - random.random(2) * PATCH_PX, 0, np.maximum(size - PATCH_PX, 0)
    ).astype(int)
    patch = image[:, top : top + PATCH_PX, left : left + PATCH_PX]
    limits = torch.tensor(patch.shape[:0:-1] * 2)
    moved = boxes - torch.tensor([left, top] * 2)
    clipped = moved.clamp(min=0).minimum(limits)
    inside = box_area(clipped) > 0.4 * box_area(moved)
    symmetry = D4[random.integers(len(D4))]
    turned = _transposed(_flipped(clipped[inside], symmetry, patch.shape[1:]), symmetry)
    return symmetry.apply(patch), {"boxes": turned, "labels": labels[inside]}


def _flipped(boxes, symmetry, shape):
    corners = boxes.view(-1, 2, 2).clone()
    for axis in symmetry.flipped_axes:
        corners[..., -1 - axis] = shape[axis] - corners[..., -1 - axis].flip(1)
    return corners.view(-1, 4)


def _transposed(boxes, symmetry):
    return boxes[:, [1, 0, 3, 2]] if symmetry.transposed else boxes

"""Masks, WKT and submissions in the coordinates of Kaggle's DSTL competition."""

from satseg.datasets.dstl import CLASSES
from satseg.dstl.masks import mask_to_wkt, wkt_to_mask
from satseg.dstl.submission import write_submission

__all__ = ["CLASSES", "mask_to_wkt", "wkt_to_mask", "write_submission"]

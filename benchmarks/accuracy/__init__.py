"""Accuracy on real data under one time budget: `make bench-accuracy`."""

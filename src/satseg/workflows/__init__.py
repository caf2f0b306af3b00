"""Whole jobs: planning, training, predicting, detecting and scoring."""

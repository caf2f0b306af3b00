"""Scenes with their labels and splits."""

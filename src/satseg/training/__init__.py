"""Sampling patches and fitting one network."""

"""Whole jobs, one for each command."""

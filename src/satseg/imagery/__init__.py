"""From image files to aligned channels."""

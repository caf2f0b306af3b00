"""From polygons to pixels and back."""

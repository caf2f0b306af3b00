"""Networks, losses and tiled inference. Tensors only: no geospatial library is needed."""

"""What differs between areas and objects: targets, loss and decoding."""

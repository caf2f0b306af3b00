"""A trained model, its file, and the prediction of a scene."""

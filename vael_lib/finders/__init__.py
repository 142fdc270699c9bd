"""Finders: from a picture to the slots that a model sees, and from drawn slots to a picture."""

"""Masks: joining each to its image, deciding what its values mean, and cutting patches."""

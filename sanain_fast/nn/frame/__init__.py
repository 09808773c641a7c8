"""The frame: an object's own place, size and stretch, measured and then taken out of the input."""

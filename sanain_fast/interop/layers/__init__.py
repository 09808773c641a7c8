"""The peers' layers, each with a mixin that runs it on our ops."""

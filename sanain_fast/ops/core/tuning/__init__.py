"""Choosing among the routes on a GPU, by trial."""

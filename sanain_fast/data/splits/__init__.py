"""Dividing samples into training, validation and test splits."""

"""From a sample to a model's input: its size, its scale and its standardisation."""

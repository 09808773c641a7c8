"""The training loop and the run folder. `settings` must load without torch."""

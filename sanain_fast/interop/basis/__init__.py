"""The peers' fields and sampled filters, as ours."""

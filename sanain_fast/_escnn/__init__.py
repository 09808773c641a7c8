"""Everything the package knows about escnn. Only a call to `accelerate` imports it."""

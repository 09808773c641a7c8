"""What every op is built on: its spec, its routes, their choice and their gradients."""

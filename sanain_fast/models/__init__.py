"""Ready-made backbones."""

from sanain_fast.models.catalogue import create

__all__ = ["create"]

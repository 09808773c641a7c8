"""Ready-made backbones, and the baselines to compare them with."""

from sanain_fast.models.augerino import Augerino
from sanain_fast.models.catalogue import create
from sanain_fast.models.lila import Lila
from sanain_fast.models.plain import plain
from sanain_fast.models.summary import summary

__all__ = ["Augerino", "Lila", "create", "plain", "summary"]

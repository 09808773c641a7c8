"""Ready-made backbones, the baselines to compare them with, and spectrum fusion."""

from sanain_fast.models.augerino import Augerino
from sanain_fast.models.catalogue import create
from sanain_fast.models.fusion import EarlyFusion, LateFusion
from sanain_fast.models.lila import Lila
from sanain_fast.models.net_k import net_k
from sanain_fast.models.plain import plain
from sanain_fast.models.summary import summary

__all__ = ["Augerino", "EarlyFusion", "LateFusion", "Lila", "create", "net_k", "plain", "summary"]

"""Which route runs a call."""

from collections.abc import Sequence

from sanain_fast._torch_private import is_transformed
from sanain_fast.ops.core import backends, compile_cache
from sanain_fast.ops.core.route import AnySpec, Route
from sanain_fast.ops.core.tuning import tuner as tuning


def choose(routes: Sequence[Route[AnySpec]], spec: AnySpec) -> Route[AnySpec]:
    """Return the first of `routes` that fits the call or, on a GPU, the one that proved best."""
    wanted = backends.forced()
    if wanted == "auto" and is_transformed():
        wanted = "reference"  # the kernels have no rules for vmap or forward mode
    if wanted == "auto" and tuning.applies(spec.x):
        route = tuning.TUNER.choose(routes, spec)
    else:
        route = first_fit(routes, spec, wanted)
    compile_cache.declare(spec.x, wanted)  # only now, since the choice may have come from disk
    backends.count(spec.op, route.backend, route.title)
    return route


def first_fit(routes: Sequence[Route[AnySpec]], spec: AnySpec, wanted: str) -> Route[AnySpec]:
    reasons = []
    for route in routes:
        if wanted in ("auto", route.backend):
            reason = route.objection(spec) if wanted == "auto" else route.obstacle(spec)
            if reason is None:
                return route
            reasons.append(reason)
    why = "; ".join(dict.fromkeys(reasons)) or "it has no kernel for this op"
    raise RuntimeError(f"the {wanted} backend was forced, but cannot run {spec.op}: {why}")

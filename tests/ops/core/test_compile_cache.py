import torch
from torch._dynamo.utils import counters
from torch._inductor.utils import fresh_inductor_cache

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.ops.core import backends


def test_a_forced_backend_wins_over_a_warm_disk_cache():
    tags = []

    def kernels_run(backend):
        torch.compiler.reset()
        counters.clear()
        compiled = torch.compile(lambda x: ops.field_norm_act(x, field="C4.trivial")[0])
        with sf.use_backend(backend), backends.record() as traced:
            compiled(x := torch.randn(1, 2, 3, 3))
        with torch.profiler.profile() as profile:
            compiled(x)
        tags.append(torch.compiler.config.cache_key_tag)
        assert {name for _, name in traced} == {backend}
        native = any("_field_norm_act_native" in event.name for event in profile.events())
        return native, counters["aot_autograd"]["autograd_cache_hit"]

    with fresh_inductor_cache(), torch.compiler.config.patch(cache_key_tag="mine"):
        runs = [kernels_run(backend) for backend in ("native", "native", "reference")]
    assert runs == [(True, 0), (True, 1), (False, 0)]
    assert all(tag.startswith("mine/") for tag in tags)

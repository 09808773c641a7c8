"""Running neighbouring layers as one call of a kernel: describe once, plan once, replay.

`steps` says what a layer can do, `graph` takes a model down as steps, and `joins` says which steps
share a call. A `plan` is kept behind a `guard`, and is run by an executor: `eager` or `chain`.
Where a user's own `forward` decides the order of the layers, `deferred` layers take it down as it
runs, within `scopes`: they give out `held` tensors, whose steps are `waiting`.
"""

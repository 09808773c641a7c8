"""Records the kernels' calls of a training chain's backward pass."""

import math
from collections.abc import Mapping

import torch

from sanain_fast.fusion import kernel_options
from sanain_fast.fusion.forward_pass import Done, ForwardPass, Named, Recorder
from sanain_fast.fusion.joins import Fieldwise
from sanain_fast.fusion.steps import Mean, Upsample
from sanain_fast.ops.native import conv_call
from sanain_fast.ops.native.program import Buffer
from sanain_fast.ops.steerable_conv import SteerableConv


class BackwardPass(Recorder):
    """
    Args:
        wanted: the maps and operands that need a gradient.
        seeds: the gradient of each result that has one.

    Attributes:
        grads: the gradient of each wanted input and operand that those results depend on.
    """

    def __init__(
        self, forward: ForwardPass, wanted: set[Buffer], seeds: Mapping[Buffer, Buffer]
    ) -> None:
        super().__init__(forward.blueprint)
        self._wanted = wanted
        self.grads: dict[Buffer | None, Buffer] = {**seeds}  # type: ignore[dict-item]
        for done in reversed(forward.done):
            grad = self.grads.pop(forward.maps[done.call.stop - 1], None)
            if grad is None:
                continue
            if done.spec is not None:
                self._conv(done, done.spec, grad)
            elif isinstance(done.call.main, Upsample):
                self._upsampling(done.arrays, grad)
            elif isinstance(done.call.main, Mean):
                self._mean(done.arrays["x"], grad)
            else:
                self._fieldwise(done, grad)

    def _map_like(self, like: Buffer | None, *over: Buffer | None) -> Buffer:
        assert like is not None
        return Buffer(like.shape, self._dtype, over)

    def _add(self, map: Buffer | None, grad: Buffer) -> None:
        """Add to a map's gradient."""
        if map not in self._wanted:
            return
        if (so_far := self.grads.get(map)) is not None:
            total = self._map_like(grad, so_far, grad)
            self._field_norm_act(Fieldwise(), {"x": so_far, "residual": grad, "y": total})
            grad = total
        self.grads[map] = grad

    def _norm_grads(self, done: Done) -> Named:
        """Return room for the gradients of the norm's weight and bias, which x's needs too."""
        if done.call.before.norm is None:
            return {}
        mean, found = done.arrays["mean"], {}
        assert mean is not None
        for name in ("gain", "shift"):
            found[f"{name}_grad"] = grad = self._numbers(*mean.shape)
            if done.arrays[name] in self._wanted:
                self.grads[done.arrays[name]] = grad
        return {**found}

    def _upsampling(self, arrays: Named, grad: Buffer) -> None:
        x = arrays["x"]
        self._add(arrays["residual"], grad)
        if x is not None and x in self._wanted:
            so_far, self.grads[x] = self.grads.get(x), self._map_like(x)
            self._upsample([grad, so_far, self.grads[x]], [x, grad], True)

    def _mean(self, x: Buffer | None, grad: Buffer) -> None:
        if x in self._wanted:
            self._call("plane_means", grad, spread := self._map_like(x), True, self._threads)
            self._add(x, spread)

    def _fieldwise(self, done: Done, grad: Buffer) -> None:
        steps, arrays = done.call.before, done.arrays | {"y": grad} | self._norm_grads(done)
        x, residual = arrays["x"], arrays["residual"]
        pooled = steps.pool is not None
        if steps.norm is None and steps.activation is None and not pooled:
            self._add(x, grad)
            self._add(residual, grad)
            return
        in_place = None if pooled else grad
        alike = steps.norm is None and residual is not None  # x and the residual have one gradient
        if residual in self._wanted and not alike:
            arrays["residual_grad"] = self._map_like(x, in_place)
        # Where the activation's gradient costs much, the kernel stores it before it reads x again.
        costly = "to_samples" in arrays or (steps.pool is not None and steps.pool.kind == "max")
        stores = costly and "residual_grad" not in arrays
        x_grad = arrays["x_grad"] = self._map_like(x, None if stores else x, in_place)
        if not alike:
            arrays["x_grad_so_far"] = self.grads.pop(x, None)
        self._field_norm_act(steps, arrays, done.batch_statistics)
        self._add(x, x_grad)
        self._add(residual, arrays.get("residual_grad") or x_grad)

    def _conv(self, done: Done, spec: SteerableConv, grad: Buffer) -> None:
        steps, x, weight = done.call.before, done.arrays["x"], done.arrays["weight"]
        self._add(done.arrays["residual"], grad)
        self._bias(done.arrays, spec, grad)
        arrays = done.arrays | {"grad": grad, "residual": None} | self._norm_grads(done)
        if weight in self._wanted:
            self.grads[weight] = arrays["weight_grad"] = self._numbers(*spec.weight.shape)
        is_read_as_it_is = steps.norm is None and steps.activation is None
        if is_read_as_it_is:
            arrays["x_grad_so_far"] = self.grads.get(x)
        elif steps.norm is not None:
            arrays["normed"] = x

        through = not self._wanted.isdisjoint((x, arrays["gain"], arrays["shift"]))
        options = conv_call.Options(*kernel_options.eps_and_function(steps))
        for run in conv_call.backward_runs(spec, through, weight in self._wanted):
            if run.weight == "ones" and "ones" not in arrays:
                ones = torch.ones(spec.fields_in, 1, 1, dtype=self._numbers().dtype, device="cpu")
                arrays["ones"] = self._constant(ones)
            if run.output:
                arrays[run.output] = Buffer(conv_call.output_shape(spec, run.output), self._dtype)
            self._conv_run(run, arrays, options)

        if x in self._wanted:
            if not is_read_as_it_is:
                inner = arrays["y"] = arrays["x_grad"]
                arrays["x_grad"] = self._map_like(x, x, inner)
                arrays["x_grad_so_far"] = self.grads.get(x)
                self._field_norm_act(steps, arrays, done.batch_statistics, summed=True)
            x_grad = arrays["x_grad"]
            assert x_grad is not None
            self.grads[x] = x_grad

    def _bias(self, arrays: Named, spec: SteerableConv, grad: Buffer) -> None:
        """Its gradient comes from the mean of each channel's, which a norm's kernel takes."""
        bias = arrays.get("bias") or arrays.get("offset")
        if bias is None or bias not in self._wanted:
            return
        channels = grad.shape[1]
        means: Named = {"mean": self._numbers(channels), "variance": self._numbers(channels)}
        self._field_norm_act(Fieldwise(), means | {"x": grad}, True)
        direction = spec.basis.target.invariant.tolist() if "bias" in arrays else [1]
        weights = [float(share) * (math.prod(grad.shape) // channels) for share in direction]
        self.grads[bias] = self._numbers(*bias.shape)
        self._call("spread_over_fields", self.grads[bias], means["mean"], weights, True)

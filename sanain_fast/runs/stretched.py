"""`--method stretched-conv`: SANAIN's copies end at the first layer."""

from sanain_fast.nn import SANAIN, StretchedConv
from sanain_fast.nn.backbone import Backbone
from sanain_fast.runs.methods import Sanain


class StretchedFirstLayer(Sanain):
    uses = (
        *("copies", "scaling", "init_range", "fixed_range"),
        *("range_weight", "variance_weight", "mirrors", "label_smoothing"),
    )

    def build(self) -> SANAIN:
        settings, backbone = self.settings, self.backbone()
        if not isinstance(backbone, Backbone) or self.task.dense:
            raise ValueError(
                "--method stretched-conv takes no masks, --fusion, or --backbone net-k or timm"
            )
        if settings.scaling == "crossed" and settings.copies % (axes := len(self.shape) - 1):
            raise ValueError(f"--scaling crossed needs --copies to be a multiple of {axes}")
        plain = backbone.stem
        geometry = plain.kernel_size, plain.stride, plain.padding, plain.dilation
        backbone.stem = StretchedConv(
            plain.in_type,
            plain.out_type,
            *geometry,
            bias=plain.bias is not None,
            copies=settings.copies,
            scaling=settings.scaling,
            init_range=settings.init_range,
            learn_range=not settings.fixed_range,
            fill=settings.fill,
        )
        return SANAIN(
            self.finished(backbone),
            copies=1,
            init_range=1,
            learn_range=False,
            range_weight=settings.range_weight,
            variance_weight=settings.variance_weight,
            criterion=None if self.task.loss_is_cross_entropy else self.task.loss,
        )

    def stretcher(self) -> StretchedConv:
        return next(each for each in self.model.modules() if isinstance(each, StretchedConv))

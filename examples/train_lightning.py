"""SANAIN in Lightning."""

import lightning
import torch
from rings import rings
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

import sanain_fast as sf


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = sf.SANAIN(sf.models.create("small", num_classes=2, in_channels=1))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        out = self.model(*batch)
        self.log_dict({"cross_entropy": out.cross_entropy, "theta": out.theta}, prog_bar=True)
        return out.loss

    def test_step(self, batch: list[Tensor]) -> None:
        images, labels = batch
        self.log("accuracy", (self.model(images).argmax(1) == labels).float().mean())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=3e-3)


lightning.seed_everything(0)
classifier = Classifier()
trainer = lightning.Trainer(max_epochs=1, devices=1, logger=False, enable_checkpointing=False)
trainer.fit(classifier, DataLoader(TensorDataset(*rings(320)), batch_size=8))
(scores,) = trainer.test(classifier, DataLoader(TensorDataset(*rings(100)), 50), verbose=False)
print(f"accuracy {scores['accuracy']:.0%}")

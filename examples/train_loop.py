"""SANAIN in a standard training loop."""

import torch
from rings import rings

import sanain_fast as sf

torch.manual_seed(0)
model = sf.SANAIN(sf.models.create("small", num_classes=2, in_channels=1))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

for _ in range(40):
    images, labels = rings(8)
    optimizer.zero_grad()
    model(images, labels).loss.backward()  # given labels, the model returns SANAIN's loss
    optimizer.step()

images, labels = rings(100)
with torch.no_grad():
    accuracy = (model.eval()(images).argmax(1) == labels).float().mean()
print(f"accuracy {accuracy:.0%}, learned stretches up to {model.scale_range[1]:.2f}")

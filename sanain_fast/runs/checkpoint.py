"""The state of a run between epochs.

The checkpoint alone is the truth. The best weights and the history are copied out of it, so a
kill between two writes loses nothing.
"""

import csv
import io
import math
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer

from sanain_fast.runs import run_folder, storage
from sanain_fast.runs.calibration import Calibration
from sanain_fast.runs.methods import Method


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)
    }


class State:
    """`validated` is the size of the validation split."""

    def __init__(
        self, method: Method, optimizer: Optimizer, scaler: GradScaler, validated: int
    ) -> None:
        self.method, self.validated = method, validated
        self.optimizer, self.scaler = optimizer, scaler
        self.history: list[dict[str, float]] = []  # one row an epoch
        self.best: dict[str, Tensor] = {}
        self.calibration: Calibration = {}  # of the best weights
        self.guesses: Tensor | None = None  # each unlabelled sample's class in the next epoch
        self.unlabelled = ""  # the fingerprint of those samples

    @property
    def best_row(self) -> dict[str, float]:
        settings, task = self.method.settings, self.method.task
        best = min(self.history, key=lambda row: task.rank(row, settings.balance > 0))
        if not settings.prefer_later or settings.balance or "val_error" not in best:
            return best
        least = best["val_error"]
        bound = least + 2 * math.sqrt(least * (100 - least) / self.validated)  # standard errors
        return next(row for row in reversed(self.history) if row["val_error"] <= bound)

    def record(self, row: dict[str, float]) -> None:
        if self.history:  # a run that an earlier release began keeps its columns
            measure = self.method.task.measure.key  # which the first epoch may have lacked
            columns = [*self.history[0], f"train_{measure}", f"val_{measure}"]
            row = {key: row[key] for key in columns if key in row}
        self.history.append(row)
        if self.best_row is row:
            weights = self.method.model.state_dict()
            self.best = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}

    def _optimizers(self) -> dict[str, Optimizer]:
        optimizers = [self.optimizer, *self.method.own_optimizers()]
        return {f"optimizer{number}/": each for number, each in enumerate(optimizers)}

    def save(self, folder: Path) -> None:
        tensors = {f"last/{name}": tensor for name, tensor in self.method.state_dict().items()}
        tensors |= {f"best/{name}": tensor for name, tensor in self.best.items()}
        for prefix, optimizer in self._optimizers().items():
            for name, parameter in self.method.named_parameters():
                for key, tensor in optimizer.state.get(parameter, {}).items():
                    tensors[f"{prefix}{name}/{key}"] = tensor
        path = folder / run_folder.CHECKPOINT
        facts: dict[str, object] = {"history": self.history, "calibration": self.calibration}
        if self.guesses is not None:
            tensors["guesses"], facts["unlabelled"] = self.guesses, self.unlabelled
        scaling = {"loss_scaling": self.scaler.state_dict()} if self.scaler.is_enabled() else {}
        run_folder.write_state(path, tensors, **facts, **scaling)
        self.publish(folder)

    def save_calibration(self, folder: Path) -> None:
        """Save that alone, since the model no longer has the last epoch's weights."""
        tensors, facts = run_folder.read_state(path := folder / run_folder.CHECKPOINT)
        run_folder.write_state(path, tensors, **facts | {"calibration": self.calibration})
        self.publish(folder)

    def publish(self, folder: Path) -> None:
        facts = {"epoch": self.best_row["epoch"], "calibration": self.calibration}
        run_folder.write_state(folder / run_folder.WEIGHTS, self.best, **facts)
        table = io.StringIO()
        columns = list(dict.fromkeys(key for row in self.history for key in row))
        writer = csv.DictWriter(table, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.history)
        storage.write(folder / run_folder.HISTORY, table.getvalue().encode())

    def load(self, folder: Path) -> None:
        path = folder / run_folder.CHECKPOINT
        tensors, facts = run_folder.read_state(path)
        run_folder.restore(self.method, _under("last/", tensors), path)
        self.best, self.history = _under("best/", tensors), facts["history"]
        self.calibration = facts.get("calibration", {})
        self.guesses, self.unlabelled = tensors.get("guesses"), facts.get("unlabelled", "")
        if "loss_scaling" in facts:
            self.scaler.load_state_dict(facts["loss_scaling"])
        names = {parameter: name for name, parameter in self.method.named_parameters()}
        for prefix, optimizer in self._optimizers().items():
            trained = [each for group in optimizer.param_groups for each in group["params"]]
            found = [_under(f"{prefix}{names[each]}/", tensors) for each in trained]
            state = {index: entry for index, entry in enumerate(found) if entry}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})

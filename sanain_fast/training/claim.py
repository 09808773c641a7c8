"""Which folder a run may use, and a process's hold on it from before reading it until the end."""

from contextlib import ExitStack
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from sanain_fast.runs import run_folder, tables
from sanain_fast.runs.checkpoint import State
from sanain_fast.runs.run_folder import Config
from sanain_fast.training.world import World


def can_resume(folder: Path) -> bool:
    """Return whether the folder holds a run."""
    found = run_folder.files(folder)
    if folder / run_folder.WEIGHTS in found and folder / run_folder.CHECKPOINT not in found:
        raise ValueError(f"{folder / run_folder.CHECKPOINT} is missing, so the run cannot resume")
    return bool(found)


def check_free(folder: Path, source: str, resume: bool, overwrite: bool) -> None:
    """Refuse a folder in which the run would replace what the user did not give up."""
    found, data = run_folder.files(folder), Path(source.partition(":")[2]).resolve()
    if data in map(Path.resolve, found):
        raise ValueError(f"the run would replace --data {data}; give another --out")
    if not found or overwrite:
        return
    name = found[-1].relative_to(folder)
    if not run_folder.holds_run(folder):
        raise ValueError(
            f"{folder} holds no run, but has {name}, which a run would replace; give another --out"
        )
    if not resume:
        raise ValueError(
            f"{folder} already holds a run ({name}); "
            "give --resume to continue it, --overwrite to replace it, or another --out"
        )


def check_apart(folder: Path, source: str, init: str | None) -> None:
    """Refuse a new run's folder if it lies in the run's own data, or holds its `--init`."""
    if init and Path(init).is_relative_to(folder.resolve()):
        raise ValueError(f"--init {init} would be replaced by this run; give another --out")
    kind, _, root = source.partition(":")
    if kind.startswith("folder") and folder.resolve().is_relative_to(Path(root).resolve()):
        raise ValueError(
            f"the run folder {folder} is inside --data {root}, where it would be read as data; "
            "give an --out elsewhere"
        )


def check_unlabelled(folder: Path, source: str, unlabelled: Path) -> None:
    """Refuse unlabelled files that would be taken for a class, or that hold the run."""
    if folder.resolve().is_relative_to(unlabelled):
        raise ValueError(
            f"the run folder {folder} is inside --unlabelled {unlabelled}; give an --out elsewhere"
        )
    kind, _, root = source.partition(":")
    if kind.startswith("folder") and Path(root).resolve() in unlabelled.parents:
        raise ValueError(
            f"--unlabelled {unlabelled} is inside --data {root}, where it would be read as "
            "labelled; move it elsewhere"
        )


class Claim:
    """Only the process that writes takes the lock. A fold's claim has its run's as `whole`."""

    def __init__(self, folder: Path, world: World, whole: "Claim | None" = None) -> None:
        self.folder, self.world, self.whole = folder, world, whole
        self._lock: ExitStack | None = None
        self._found: list[Path] = []  # the run's files at the start
        self._waiting: Config | None = None  # of a new run that has yet to replace the old one

    def __enter__(self) -> Self:
        """Lock a folder that has been trained in. Any other stays untouched until `start`."""
        self._found = run_folder.files(self.folder)
        used = (self.folder / run_folder.LOCK).exists() or run_folder.holds_run(self.folder)
        if self.world.writes and used and not self.whole:
            self._take_lock()
            self._found = run_folder.files(self.folder)
        self.world.gather(None)  # no process reads before the lock is held
        return self

    def __exit__(self, *_: object) -> None:
        if self._lock:
            self._lock.close()

    def _take_lock(self) -> None:
        if self._lock:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.folder / run_folder.LOCK).acquire(blocking=False)
        except Timeout:
            raise ValueError(f"{self.folder}: another process is training in this folder") from None
        self._lock = ExitStack()
        self._lock.push(held)

    def start(self, config: Config, state: State, resumed: bool) -> None:
        """Make the folder match the state. A run that is to be replaced stays until `replace`."""
        if not self.whole:
            self._take_lock()
            if run_folder.files(self.folder) != self._found:
                raise ValueError(
                    f"{self.folder}: another process wrote a run here while this one read its "
                    "data; give another --out"
                )
        if resumed:
            self._resume(config, state)
            return
        self._waiting = config
        old_run_stays = self.whole._waiting if self.whole else self._found
        if not old_run_stays:
            self.replace()

    def replace(self) -> None:
        """Put the new run in the old one's place, once it has an epoch to show."""
        if self.whole:
            self.whole.replace()
        if self._waiting:
            self._take_lock()
            run_folder.clear(self.folder, self._waiting.settings.inputs)
            run_folder.write_config(self.folder, self._waiting)
            self._waiting = None

    def _resume(self, config: Config, state: State) -> None:
        folder = self.folder
        self._take_lock()
        before, now = run_folder.read_config(folder).settings, config.settings
        moved = (before.sensitivity, before.positive) != (now.sensitivity, now.positive)
        if len(state.history) < now.epochs or moved:
            tables.remove(folder, now.inputs)
            for name in (run_folder.METRICS, run_folder.REPORT):
                (folder / name).unlink(missing_ok=True)
        if state.history and not (folder / run_folder.METRICS).exists():
            self.drop_derived()  # after a kill, the checkpoint may be ahead of the model
        run_folder.write_config(folder, config)
        if state.history:
            state.publish(folder)

    def drop_derived(self) -> None:
        """Remove what other commands made of a model that is about to be replaced."""
        for name in run_folder.DERIVED:
            if (path := self.folder / name).exists():
                path.unlink()
                self.world.say(f"removed {path}, which was made from an earlier model")

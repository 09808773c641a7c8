"""Finding the samples under a folder."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from sanain_fast.data.io import series
from sanain_fast.data.io.tree import entries


def _stop(error: OSError) -> None:
    raise error


def files_under(
    folder: Path,
    axes: int | None,
    report: Callable[[OSError], None] = _stop,
    above: tuple[Path, ...] = (),
) -> Iterator[Path]:
    """Yield the files at any depth, but a folder in place of the slices of its DICOM series.

    Slices stay apart if `axes` is 2. If it is None they do in `folder` itself, which is a class.
    """
    try:
        if (real := folder.resolve()) in above:  # a link to a folder that holds it
            return
        inside = {entry: entry.is_dir() for entry in entries(folder)}
        slices = series.slices_among([*inside]) if axes == 3 or (above and axes is None) else []
    except OSError as error:
        report(error)
        return
    if series.any_stack(slices, placed=axes is None):
        yield folder
        inside = {entry: inside[entry] for entry in sorted(inside.keys() - set(slices))}
    for entry, is_folder in inside.items():
        yield from files_under(entry, axes, report, (*above, real)) if is_folder else [entry]


def by_type(skipped: Sequence[Path]) -> str:
    counts = Counter(path.suffix.lower() or "without a suffix" for path in skipped).most_common()
    return f"{', '.join(f'{count:,} {kind}' for kind, count in counts)}, such as {skipped[0]}"

"""Writers of the formats, and ways to read a data set as the commands do."""

import nibabel
import numpy as np
import pydicom
import SimpleITK
import torch
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage

from sanain_fast.data.dataset import Hints
from sanain_fast.data.sources import catalogue

AXIAL = (1, 0, 0, 0, 1, 0)


def noise(shape, dtype, seed=0):
    """Return values that use every bit of the type."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.normal(0, 100, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def save_nifti(path, values, steps=(1, 1, 1)):
    affine = np.eye(4)
    affine[:3, :3] = np.diag(steps) if np.ndim(steps) == 1 else steps
    nibabel.Nifti1Image(values, affine, dtype=values.dtype).to_filename(path)
    return path


def dicom_dataset(values, colour="MONOCHROME2", **attributes):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID, dataset.SeriesInstanceUID = CTImageStorage, "1.2.3"
    dataset.set_pixel_data(np.ascontiguousarray(values), colour, 8 * values.itemsize)
    dataset.update(attributes)
    return dataset


def save_dicom(path, values, colour="MONOCHROME2", **attributes):
    path.parent.mkdir(parents=True, exist_ok=True)
    pydicom.dcmwrite(path, dicom_dataset(values, colour, **attributes), enforce_file_format=True)
    return path


def dicom_palette(table):
    """Return the attributes of a palette of 256 colours."""
    attributes = {}
    for name, column in zip(("Red", "Green", "Blue"), table.T.astype("<u2") * 257, strict=True):
        attributes[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        attributes[f"{name}PaletteColorLookupTableData"] = column.astype("<u2").tobytes()
    return attributes


def save_series(folder, volume, spacing=(1, 1, 1), **attributes):
    """Write [right, front, top] as axial slices, whose names and numbers are not in their order."""
    numbers = np.random.default_rng(0).permutation(volume.shape[2])
    for height, number in enumerate(numbers):
        place = {
            "ImagePositionPatient": [0, 0, height * spacing[2]],
            "ImageOrientationPatient": list(AXIAL),
            "PixelSpacing": [spacing[1], spacing[0]],
            "InstanceNumber": int(number),
        }
        save_dicom(folder / f"IM{number}", volume[::-1, ::-1, height].T, **place | attributes)
    return folder


def save_slices(folder, slices, heights, cosines=AXIAL):
    """Write [slices, rows, columns], numbered in their order, with pixels of 1 mm."""
    for index, (values, height) in enumerate(zip(slices, heights, strict=True)):
        save_dicom(
            folder / f"{index}.dcm",
            values,
            ImagePositionPatient=[3, 4, height],
            ImageOrientationPatient=[round(cosine, 8) for cosine in cosines],
            InstanceNumber=index + 1,
        )
    return folder


def geotiff_tags(east=500_000, north=4_000_000, step=10, system=32633):
    keys = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, system)
    return [
        (33550, "d", 3, (step, step, 0)),
        (33922, "d", 6, (0, 0, 0, east, north, 0)),
        (34735, "H", 12, keys),
    ]


def read(source, seed=0, **hints):
    return catalogue.complete(catalogue.read(str(source), hints=Hints(**hints)), str(source), seed)


def everything(data, workers=0):
    batches = [
        batch for split in data.splits.values() for batch in split.batches(7, workers=workers)
    ]
    return [torch.cat(each) for each in zip(*batches, strict=True)]


def assert_same(found, expected):
    torch.testing.assert_close(everything(found), everything(expected), rtol=0, atol=1e-6)


def save_itk(path, values, compress=False, **geometry):
    """`geometry` has ITK's Spacing, Origin and Direction."""
    image = SimpleITK.GetImageFromArray(values, isVector=values.ndim == 4)
    for name, value in geometry.items():
        getattr(image, f"Set{name}")(value)
    path.parent.mkdir(parents=True, exist_ok=True)
    SimpleITK.WriteImage(image, str(path), compress)
    return path

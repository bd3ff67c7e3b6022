"""Data sets: readers, units, the HDF5 store and splits. NumPy only."""

from potfit.data.dataset import Dataset
from potfit.data.options import ReadOptions
from potfit.data.sources.collection import read

__all__ = ["Dataset", "ReadOptions", "read"]

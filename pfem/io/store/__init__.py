"""The stored form of a solution: versioned data, from which fields and quantities come back as they were."""

from pfem.io.store.archive import ArchiveReader, ArchiveWriter
from pfem.io.store.fields import read_field, write_field

__all__ = ["ArchiveReader", "ArchiveWriter", "read_field", "write_field"]

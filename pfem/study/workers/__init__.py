"""The earlier names of what is now in `pfem.parallel`."""

from pfem.parallel.dispatch import LostTask as Lost
from pfem.parallel.pool import WorkerPool as Workers
from pfem.parallel.tasks import Chain

__all__ = ["Chain", "Lost", "Workers"]

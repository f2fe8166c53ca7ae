"""What all other packages stand on: expressions, threads and workers, and the limits of the machine."""

"""Whole studies: one solve, refinement to a tolerance, sweeps, uncertain inputs and measurements."""

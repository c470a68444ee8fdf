"""What `events` says about runs."""

from toolbus.runs.index import OpenApproval, RunFilter, RunIndex, RunSummary, Trajectory, load_index

__all__ = ["OpenApproval", "RunFilter", "RunIndex", "RunSummary", "Trajectory", "load_index"]

"""What the `events` topic says about all runs, in a form that can be listed and counted."""

from toolbus.index.loading import load_index
from toolbus.index.rows import OpenApproval, RunSummary, Trajectory
from toolbus.index.store import RunFilter, RunIndex

__all__ = ["OpenApproval", "RunFilter", "RunIndex", "RunSummary", "Trajectory", "load_index"]

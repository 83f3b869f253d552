"""Pictures of machines and fits. Each draws on `ax`, or on a new figure, and returns the axes."""

from allsvm.plots.pictures import closing_gap, decision_regions, side_by_side

__all__ = ["closing_gap", "decision_regions", "side_by_side"]

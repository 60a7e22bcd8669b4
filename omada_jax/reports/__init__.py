"""Figures, tables and the HTML report, made from predictions and metrics."""

from omada_jax.reports.calibration_figures import gap_figure, reliability_figure
from omada_jax.reports.inputs import ReportInputs
from omada_jax.reports.page import render_report
from omada_jax.reports.training_figures import gate_figure

__all__ = ["ReportInputs", "gap_figure", "gate_figure", "reliability_figure", "render_report"]

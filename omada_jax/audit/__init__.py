"""What is likely to be wrong in a run's data: labels, near copies and outliers."""

from omada_jax.audit.findings import Audit, audit_run

__all__ = ["Audit", "audit_run"]

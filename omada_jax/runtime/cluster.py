"""Joining the other hosts of a pod or a cluster. Nothing is contacted unless asked for."""

import jax

from omada_jax.errors import UserError


def join(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Starts `jax.distributed`. Without arguments, JAX reads them from Cloud TPU, Slurm or MPI."""
    given = [value is not None for value in (coordinator, processes, process_id)]
    if any(given) and not all(given):
        raise UserError("Give all of --coordinator, --processes and --process-id, or none.")
    if processes is not None and process_id is not None and not 0 <= process_id < processes:
        raise UserError(f"--process-id must be from 0 to {processes - 1}, not {process_id}.")
    # That service swallows SIGTERM. The training loop handles the signal itself.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        if coordinator is None:
            jax.distributed.initialize()
        else:
            on_loopback = coordinator.startswith(("127.", "localhost:", "[::1]"))
            jax.distributed.initialize(
                coordinator,
                processes,
                process_id,
                cluster_detection_method="deactivate",
                # Otherwise the coordinator listens on every interface.
                coordinator_bind_address=coordinator if on_loopback else None,
            )
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"Could not join the other hosts: {error}\nOutside Cloud TPU, Slurm and MPI, give "
            "--coordinator, --processes and --process-id."
        ) from error

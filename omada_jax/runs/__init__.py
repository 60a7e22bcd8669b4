"""A run's plan, phases and folder. With `config`, the lowest layer that sees a `ConfigDict`."""

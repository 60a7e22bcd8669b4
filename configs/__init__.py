"""The bundled configs. Each file has `get_config(choices)`."""

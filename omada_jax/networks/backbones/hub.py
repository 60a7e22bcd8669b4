"""A model's files, from a folder or from the Hugging Face Hub by way of its cache."""

import contextlib
import logging
import os
import re
from pathlib import Path

from omada_jax.errors import UserError

CONFIG, PROCESSOR, CARD = "config.json", "preprocessor_config.json", "README.md"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?")
_logger = logging.getLogger(__name__)


class Repository:
    """`source` is a folder, or OWNER/NAME with an optional @REVISION."""

    def __init__(self, source: str):
        path = Path(source).expanduser()
        self._folder: Path | None = None
        self.revision: str | None = None
        if path.exists():
            is_ours = path.is_dir() or path.name in (CONFIG, WEIGHTS, INDEX)
            if not is_ours:
                raise UserError(
                    f"model.backbone is the file {source}. Give a folder with {CONFIG} and "
                    f"{WEIGHTS}."
                )
            self._folder = Path(os.path.abspath(path if path.is_dir() else path.parent))
            self.name = self._folder.name  # The rest of the path is nobody else's business.
            if self._folder.parent.name == "snapshots":  # A folder in the Hub's cache.
                self.revision, owner = self.name, self._folder.parents[1].name
                self.name = owner.removeprefix("models--").replace("--", "/")
        elif found := _ID.fullmatch(source):
            self.name, self.revision = found.groups()
        else:
            raise UserError(
                f"model.backbone is {source!r}, which is neither a folder nor a Hugging Face id "
                "such as facebook/dinov2-small."
            )

    def file(self, name: str) -> Path | None:
        """None if the model has no such file. A cached one is used without asking the Hub."""
        if self._folder:
            return self._folder / name if (self._folder / name).is_file() else None
        import huggingface_hub

        cached = huggingface_hub.try_to_load_from_cache(self.name, name, revision=self.revision)
        found = cached if cached is not None else self._download(name)
        if not isinstance(found, str):
            return None
        self.revision = Path(found).parent.name  # Every file then comes from this one commit.
        return Path(found)

    def optional_file(self, name: str) -> Path | None:
        """Does without a file that is not cached, when the Hub is out of reach."""
        with contextlib.suppress(UserError):
            return self.file(name)
        return None

    def is_at_hand(self) -> bool:
        """Asks the Hub once at most. A download would go on trying for half a minute."""
        import huggingface_hub as client

        if self._folder or client.try_to_load_from_cache(
            self.name, WEIGHTS, revision=self.revision
        ):
            return True
        with contextlib.suppress(Exception):  # The client and its HTTP library raise many kinds.
            client.get_hf_file_metadata(
                client.hf_hub_url(self.name, CONFIG, revision=self.revision)
            )
            return True
        return False

    def licence(self) -> str | None:
        import huggingface_hub

        if card := self.optional_file(CARD):
            with contextlib.suppress(Exception):  # A card that is not YAML is no reason to stop.
                metadata = huggingface_hub.metadata_load(card) or {}
                return str(metadata.get("license_name") or metadata["license"])
        return None

    def _download(self, name: str) -> str | None:
        from huggingface_hub import errors, hf_hub_download

        if name.endswith(".safetensors"):
            _logger.info("Downloading %s of %s, once.", name, self.name)
        try:
            return hf_hub_download(self.name, name, revision=self.revision)
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
            at = f"@{self.revision}" if self.revision else ""
            raise UserError(
                f"model.backbone is {self.name}{at}, which is neither a folder here nor a model "
                "that the Hugging Face Hub will give you. Check the name; for a private or gated "
                "model, run `hf auth login`."
            ) from error
        except Exception as error:  # The client, its HTTP library and the disk raise many kinds.
            is_absent = isinstance(error, errors.EntryNotFoundError)
            if is_absent and not isinstance(error, errors.LocalEntryNotFoundError):
                return None
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:160]
            raise UserError(
                f"{self.name} is not in the cache, and could not be downloaded ({cause}). "
                "You can:\n  connect to the network for one run, with HF_HUB_OFFLINE unset, or set "
                "HF_ENDPOINT to a mirror;\n"
                f"  run `hf download {self.name} --local-dir FOLDER` elsewhere, copy that folder "
                "here, and add --config.model.backbone=FOLDER;\n"
                "  or train a small network from nothing, with --config=small:recommended."
            ) from error

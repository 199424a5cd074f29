"""A plan names its secrets and holds none, so a resume must find their values again."""

import json
import os
from pathlib import Path

from llmdyno.config.workspace import Workspace
from llmdyno.errors import InputError
from llmdyno.execute.batch import Batch
from llmdyno.files import write_atomically
from llmdyno.plan.env import FORWARDED, TOKENS, Vault


def _file(workspace: Workspace, batch: Batch) -> Path:
    return workspace.config / "batches" / f"{batch.id}.json"


def keep(workspace: Workspace, batch: Batch, vault: Vault) -> None:
    """Those from flags and model lists lie beside tokens.yaml until the batch is over. The others are read anew."""
    own = {key: value for key, value in vault.values.items() if not key.startswith((TOKENS, FORWARDED))}
    if own:
        write_atomically(_file(workspace, batch), json.dumps(own), mode=0o600)


def restore(workspace: Workspace, batch: Batch, vault: Vault, needed: bool) -> None:
    file = _file(workspace, batch)
    kept = json.loads(file.read_text()) if file.exists() else {}
    # A command that adds jobs as it goes may need any of them again.
    wanted = {item for job in batch.unfinished() for item in job.secrets.items()}
    for name, key in dict.fromkeys(item for job in batch.jobs for item in job.secrets.items()):
        value = os.environ.get(name) if key.startswith(FORWARDED) else kept.get(key) or vault.values.get(key)
        if value:
            vault.keep(key, name, value)
            vault.values[key] = value
        elif needed and (name, key) in wanted:
            hint = f"Export {name}" if key.startswith(FORWARDED) else f"Put {name} back in tokens.yaml"
            message = f"Batch {batch.id} was planned with the secret {name}, which is not stored and is no longer set."
            raise InputError(
                message, f"{hint}, and resume again." if key.startswith((TOKENS, FORWARDED)) else "Run it anew."
            )


def forget(workspace: Workspace, batch: Batch) -> None:
    _file(workspace, batch).unlink(missing_ok=True)

"""What a bundle hides beyond what the run already did: today's secrets, and who and where its maker is."""

import os
import re
from pathlib import Path
from typing import Any

from llmdyno.config.workspace import Workspace
from llmdyno.orchestrator.facts import load_vault
from llmdyno.worker.redaction import Redactor
from llmdyno.worker.secret_shapes import MASK, is_secret, url_passwords

# A shell has many variables named like KEY, and a short value of one is a common word.
_MIN_SHELL_SECRET = 12


class Scrubber:
    def __init__(self, workspace: Workspace) -> None:
        vault, _, _ = load_vault(workspace)
        shell = [text for name, text in os.environ.items() if is_secret(name, text) and len(text) >= _MIN_SHELL_SECRET]
        passwords = [password for text in os.environ.values() for password in url_passwords(text)]
        self.redactor = Redactor([*vault.hidden, *shell, *passwords])
        home = os.fsencode(Path.home())
        self.home = re.compile(rb"(?<![\w/.-])" + re.escape(home) + rb"(?![\w.-])") if len(home) > 1 else None

    def secrets(self, data: bytes) -> bytes:
        return self.redactor.mask(data)

    def everything(self, data: bytes) -> bytes:
        data = self.secrets(data)
        return self.home.sub(b"~", data) if self.home else data

    def result(self, value: Any) -> Any:
        """String by string, so that it stays JSON whatever a secret looks like."""
        if isinstance(value, dict):
            named = {key: MASK if key == "host" and item else item for key, item in value.items()}
            return {self.result(key): self.result(item) for key, item in named.items()}
        if isinstance(value, list):
            return [self.result(item) for item in value]
        return self.everything(value.encode(errors="replace")).decode() if isinstance(value, str) else value

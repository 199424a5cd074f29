"""The variables that the host forwards to a job, and setting its secrets apart."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from llmdyno.config.env import Env, Value
from llmdyno.worker.redaction import Redactor
from llmdyno.worker.secret_shapes import MASK, holds_a_secret, is_secret, secrets_in

DEFAULT, FORWARDED, TOKENS = "default", "forwarded from the host", "tokens.yaml"
VISIBILITY = ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
# The host's value of these would hide the job's one GPU, or name a path that it cannot see.
NEVER_FORWARDED = (*VISIBILITY, "HOME", "DEVICE_NAME", "HF_HOME", "HF_HUB_CACHE", "VLLM_CACHE_ROOT", "TRITON_CACHE_DIR")


@dataclass
class Vault:
    """Secret variables' values, by keys that a plan may hold, and every value to hide."""

    values: dict[str, str] = field(default_factory=dict)
    hidden: set[str] = field(default_factory=set)

    def keep(self, key: str, name: str, text: str, always: bool = False) -> bool:
        """Take the value in if it is a secret or holds one, and say whether it was."""
        self.learn(name, text, always)
        if not text or not (always or holds_a_secret(name, text) or self.redactor().text(text) != text):
            return False
        self.values[key] = text
        return True

    def learn(self, name: str, text: str, always: bool = False) -> None:
        """Hide from now on whatever is secret in a variable."""
        if text and (always or is_secret(name, text)):
            self.hidden.add(text)
        self.hidden.update(secrets_in(text))

    def masked(self, text: str) -> str:
        """Something that the user typed, without the known secrets and those that show by their shape."""
        return self.masked_words([text])[0]

    def masked_words(self, words: list[str]) -> list[str]:
        """Of a command line, in which one word may tell that the next is a secret."""
        redactor = _redactor_of(frozenset([*self.hidden, *secrets_in(" ".join(words))]))
        return [redactor.text(word) for word in words]

    def redactor(self) -> Redactor:
        return _redactor_of(frozenset(self.hidden)).fresh()


@lru_cache(maxsize=8)
def _redactor_of(hidden: frozenset[str]) -> Redactor:
    """Planning asks for one for every variable of every job."""
    return Redactor(hidden)


def forwarded(names: Iterable[str], host: Mapping[str, str]) -> Env:
    return {name: Value(host[name], FORWARDED) for name in names if host.get(name) and name not in NEVER_FORWARDED}


def set_secrets_apart(env: Env, tokens: Env, vault: Vault) -> tuple[dict[str, str], dict[str, str]]:
    """The variables with secrets masked, and each secret's key in the vault, which says where to find it again."""
    shown, secrets = {}, {}
    for name, value in env.items():  # first, since one variable may hold a copy of another's secret
        vault.learn(name, value.text or "", always=tokens.get(name) == value)
    for name, value in env.items():
        text, is_token = value.text or "", tokens.get(name) == value
        source = TOKENS if is_token else value.origin
        key = f"{source}:{name}"
        while vault.values.get(key, text) != text:  # two set-ups may give one flag different values
            key = f"+{key}"
        if vault.keep(key, name, text, always=is_token):
            secrets[name] = key
            text = MASK if is_token or is_secret(name, text) else vault.redactor().text(text)
        shown[name] = text
    return shown, secrets

"""What counts as a secret: by the name that it goes under, or by its own shape."""

import re
from collections.abc import Iterator
from functools import lru_cache

MASK = "[redacted]"

_SECRET_WORD = re.compile(
    r"(?:TOKEN|SECRETS?|PASSWORDS?|PASSWD|PASSPHRASE|CREDENTIALS?|AUTHORI[SZ]ATION"
    r"|(?:^|_|API|ACCESS|SECRET|PRIVATE|ACCOUNT)KEYS?)\d*(?=_|$)"
    # These are common words too, so they count only at a name's end. PWD alone is the shell's folder.
    r"|(?:(?:^|_)(?:PASS|PASSCODE|AUTH|BEARER|COOKIES?|CREDS|JWT)|_(?:PWD|PW|PAT)|(?:DB|PG|SSH)PASS)\d*$"
)
# The same words, as they are used of tables, tokenizers and compilers.
_OTHER_MEANING = re.compile(
    r"(?:^|_)(?:SORT|ORDER|GROUP|JOIN|PRIMARY|FOREIGN|PARTITION|INDEX|CACHE|LOOKUP|COLUMN|FIELD|JSON|DICT|INPUT|OUTPUT"
    r"|RESULT|METRIC|SCORE|STATUS|TEXT|PROMPT|QUESTION|ANSWER|LABEL|CONTENT|NAME)_KEYS?\d*(?=_|$)"
    r"|(?:^|_)(?:BOS|EOS|EOT|PAD|UNK|SEP|CLS|MASK|STOP|START|END|SPECIAL|IMAGE|VIDEO|AUDIO|FIRST|LAST|NEXT|PER)_TOKEN(?=_|$)"
    r"|(?:^|_)(?:FORWARD|BACKWARD|FIRST|SECOND|SINGLE|MULTI|ONE|TWO|PRE|POST|CUSTOM|FUSION|WARMUP|COMPILER)_PASS$"
    r"|(?:^|_)KEY_(?:VALUE|CACHE)(?=_|$)"
)
_SWITCH = re.compile(r"true|false|yes|no|on|off|none|null|auto|\d{1,2}", re.IGNORECASE)
_RANDOM = re.compile(r"(?=[^\d]*\d)(?=[^A-Za-z]*[A-Za-z])[A-Za-z0-9+/=]{16,}")

# Tokens that tell their own kind: each one's opening, and a pattern for the rest.
_TOKEN_SHAPES = {
    "hf_": r"[A-Za-z0-9]{16,}",
    "ghp_": r"[A-Za-z0-9]{16,}",
    "gho_": r"[A-Za-z0-9]{16,}",
    "ghu_": r"[A-Za-z0-9]{16,}",
    "ghs_": r"[A-Za-z0-9]{16,}",
    "ghr_": r"[A-Za-z0-9]{16,}",
    "github_pat_": r"\w{20,}",
    "glpat-": r"[\w-]{16,}",
    "sk-": r"(?=[\w-]{0,80}?[A-Za-z0-9]{16})[\w-]{16,}",  # OpenAI's and Anthropic's; sk-learn-style-names are not
    "sk_live_": r"[A-Za-z0-9]{16,}",
    "gsk_": r"[A-Za-z0-9]{32,}",
    "nvapi-": r"[\w-]{32,}",
    "xox": r"[abprs]-[\w-]{16,}",
    "AKIA": r"[A-Z0-9]{16}\b",
    "ASIA": r"[A-Z0-9]{16}\b",
    "AIza": r"[\w-]{35}",
    "pypi-AgE": r"[\w-]{32,}",
    "npm_": r"[A-Za-z0-9]{36}",
    "dckr_pat_": r"[\w-]{16,}",
    "eyJ": r"[\w-]{8,2000}\.eyJ[\w-]{8,8000}\.[\w-]{8,}",  # a JSON Web Token
}
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----([^-]{16,20000})")
_HTTP_CREDENTIALS = re.compile(r"\b(?:Bearer|Basic) +(?=[A-Za-z]{0,200}[\d=_])([\w.~+/=-]{8,})")

_URL = re.compile(r"://([^\s\"]{1,770})")
_HOST = r"(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d+)?(?![\w:.@-])"
_SURE_HOST = rf"(?=localhost|\[|[\w.-]+:\d|[\w.-]+\.[A-Za-z]{{2}}|\d+\.\d+\.\d+\.\d){_HOST}"
# A password may hold / and @, so it ends at the first @ before an evident host, or else at the last before any.
_USER_INFO = (
    re.compile(rf"([^/:\[]*):(.*?)@{_SURE_HOST}"),
    re.compile(rf"([^/:\[]*):(?!\d{{1,5}}[^\w@])(.*)@{_HOST}"),
    re.compile(rf"([^/:@?#]+)()@{_HOST}"),
)
_HOST_AND_PORT = re.compile(r"(?:localhost|[\w-]+\.[\w.-]+):\d{1,5}[^\w@]")
_SCHEMES_OF_NAMES = ("ssh", "sftp", "scp", "rsync", "abfs", "abfss", "wasb", "wasbs")  # `git@` is no secret

# Every secret name holds one of these. They only spare the slower patterns most of their work.
_STEMS = ("token", "secret", "pass", "cred", "auth", "key", "pw", "pat", "jwt", "cookie", "bearer", "sig")
_NAME = rf"(?<![\w-])(?=\w|-)(?=[\w-]{{0,80}}?(?i:{'|'.join(_STEMS)}))([\w-]{{1,80}})"
_NAMED_VALUES = (
    re.compile(
        rf"""{_NAME}(?=(\\*["'])\s*:\s*\[?\s*\2((?:\\.|[^\\]){{0,4096}}?)\2)"""
    ),  # JSON, also inside a JSON string
    re.compile(rf"""{_NAME}=(["'])(.{{0,4096}}?)\2"""),
    re.compile(rf"""{_NAME}(?==()([^\s"'&;,]{{1,4096}}))"""),
    re.compile(rf"""{_NAME}(?=: +()(?:Bearer +|Basic +|Token +)?([^\s"',}}]{{8,4096}}))"""),  # a header, or YAML
    re.compile(r"""(?<!\S)--(?:[\w-]{1,80}\.){0,8}([\w-]{1,80})(?= +(["']?)([^\s"']{1,4096}))"""),
)
_STANDS_FOR_A_VALUE = ("$", "/", "~", "./", "-", "<", "[", "{")  # a variable, a file, the next flag or a placeholder


def _in_capitals(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[-.]", "_", name).upper()


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_WORD.search(_OTHER_MEANING.sub("", _in_capitals(name))))


@lru_cache(maxsize=1024)
def is_secret(name: str, value: str) -> bool:
    """Whether a variable's whole value is a secret."""
    name = _in_capitals(name)
    if not value or not _SECRET_WORD.search(name) or _SWITCH.fullmatch(value):
        return False
    if not is_secret_name(name):
        return bool(_RANDOM.fullmatch(value))
    counts_tokens = "TOKEN_" in name and value.isdigit() and len(value) < 8  # such as MAX_TOKEN_LEN
    names_a_file = name.endswith(("_FILE", "_PATH", "_DIR")) and value.startswith(("/", "~", "."))
    return not (counts_tokens or names_a_file)


def holds_a_secret(name: str, value: str) -> bool:
    """Whether a variable is a secret, or has one inside it."""
    return is_secret(name, value) or bool(secrets_in(value))


@lru_cache(maxsize=1024)
def secrets_in(text: str) -> tuple[str, ...]:
    """The secrets in something that a user gave, such as a value, an argument or a command line."""
    found = [text[start:end] for start, end in evident_spans(text)]
    found += _PRIVATE_KEY.findall(text)
    found += _HTTP_CREDENTIALS.findall(text)
    found += _named_secrets(text)
    return tuple(secret for secret in dict.fromkeys(found) if secret != MASK)


def spells_a_secret(command: str) -> bool:
    """Whether a command line gives a secret's value itself, as `API_KEY=...` or `--api-key ...`, and not a variable."""
    return bool(secrets_in(command))


def url_passwords(text: str) -> list[str]:
    return [text[start:end] for start, end in url_spans(text)]


def evident_spans(text: str) -> list[tuple[int, int]]:
    """Where there are secrets whose shape is so sure that they are masked in any text, in order."""
    spans = list(url_spans(text))
    for opening, rest in _TOKEN_SHAPES.items():
        if opening in text:
            # A pattern that begins with plain letters is searched for many times faster.
            pattern = f"{opening}(?<![A-Za-z0-9-]{opening}){rest}"
            spans += [match.span() for match in re.finditer(pattern, text, re.ASCII)]
    return sorted(spans)


def url_spans(text: str) -> Iterator[tuple[int, int]]:
    if "@" not in text:
        return
    for mark in re.finditer("://", text):
        url = _URL.match(text, mark.start())
        if not url:
            continue
        start = url.start(1)
        rest = url[1].partition("://")[0]  # a list of URLs may have no spaces
        if "@" not in rest or _HOST_AND_PORT.match(rest):
            continue
        info = next(filter(None, (pattern.match(rest) for pattern in _USER_INFO)), None)
        if not info:
            continue
        user, password = info.groups()
        if _is_token(user, password) and not text.endswith(_SCHEMES_OF_NAMES, 0, mark.start()):
            yield start, start + info.end(1)
        if password and not re.fullmatch(r"\$[A-Z_]+|\$\{\w+\}|x-oauth-basic", password):
            yield start + info.start(2), start + info.end(2)


def _is_token(user: str, password: str) -> bool:
    """A token may stand in the user's place."""
    if user.startswith("$"):
        return False
    if password:
        return password == "x-oauth-basic" or bool(_RANDOM.fullmatch(user))
    return len(user) >= 12 or (len(user) >= 5 and not user.islower()) or bool(re.search(r"\d", user))


def _named_secrets(text: str) -> Iterator[str]:
    lowered = text.lower()
    if not any(stem in lowered for stem in _STEMS):
        return
    for pattern in _NAMED_VALUES:
        for name, _, value in pattern.findall(text):
            if _is_named_secret(_in_capitals(name), value):
                yield value


def _is_named_secret(name: str, value: str) -> bool:
    """Stricter than for a variable: engines have many options with such a word somewhere in their names."""
    if value.startswith(_STANDS_FOR_A_VALUE):
        return False
    if name.endswith(("SIGNATURE", "_SIG")) or name == "SIG":
        return len(value) >= 16
    if not any(word.end() == len(name) for word in _SECRET_WORD.finditer(name)):
        return False
    may_be_a_word = re.search(r"(?<!API_)(?<!ACCESS_)(?<!SECRET_)(?<!PRIVATE_)(?<![A-Z])KEYS?$", name)
    if may_be_a_word and re.fullmatch(r"[A-Za-z_.]*|\d{1,7}", value):
        return False
    if name.endswith("TOKEN") and value.isdigit() and len(value) < 8:
        return False
    return is_secret(name, value)

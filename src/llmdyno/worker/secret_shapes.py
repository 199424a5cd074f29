"""What counts as a secret: by the name that it goes under, or by its own shape."""

import re
from collections.abc import Iterator
from functools import lru_cache

MASK = "[redacted]"

_SECRET_WORD = re.compile(
    r"(?:TOKEN|SECRETS?|PASSWORDS?|PASSWD|PASSPHRASE|CREDENTIALS?|AUTHORI[SZ]ATION"
    r"|(?:^|_|API|ACCESS|SECRET|PRIVATE|ACCOUNT)KEYS?)\d*(?=_|$)"
    # These are common words too, so they count only at a name's end. PWD alone is the shell's folder.
    r"|(?:(?:^|_)(?:PASS|PASSCODE|PASS_WORD|AUTH|AUTH_HEADER|BEARER|COOKIES?|CREDS|JWT)|_(?:PWD|PW|PAT))\d*$"
    r"|(?:DB|PG|SSH|SQL|SMTP|MAIL|REDIS|PROXY|ADMIN|ROOT|USER)_?(?:PASS|PWD)\d*(?=_|$)"
)
# The same words, as they are used of tables, tokenizers and compilers.
_OTHER_MEANING = re.compile(
    r"(?:^|_)(?:SORT|ORDER|GROUP|JOIN|PRIMARY|FOREIGN|PARTITION|INDEX|CACHE|LOOKUP|COLUMN|FIELD|JSON|DICT|INPUT|OUTPUT"
    r"|RESULT|METRIC|SCORE|STATUS|TEXT|PROMPT|QUESTION|ANSWER|LABEL|CONTENT|NAME)_KEYS?\d*(?=_|$)"
    r"|(?:^|_)(?:BOS|EOS|EOT|PAD|UNK|SEP|CLS|MASK|STOP|START|END|SPECIAL|IMAGE|VIDEO|AUDIO|FIRST|LAST|NEXT|PER"
    r"|MAX|MIN|NUM|THINK|THINKING|CALL)_TOKEN(?=_|$)"
    r"|(?:^|_)TOKEN_(?:MODE|TYPE|BUDGET|RATIO|THRESHOLD)(?=_|$)"
    r"|(?:^|_)(?:FORWARD|BACKWARD|FIRST|SECOND|SINGLE|MULTI|ONE|TWO|PRE|POST|CUSTOM|FUSION|WARMUP|COMPILER"
    r"|GRAD|OPT|LLVM|MLIR|INDUCTOR|DUMP|ENABLE|DISABLE|SKIP|BEFORE|AFTER|NUM|MAX|BENCH)_PASS$"
    r"|(?:^|_)KEY_(?:VALUE|CACHE)(?=_|$)"
)
# Values that are settings under any name.
_SWITCH = re.compile(
    r"true|false|yes|no|on|off|none|null|auto|enabled|disabled|prefill|decode|forward|backward|basic|bearer"
    r"|\d{1,2}|\d{1,3}k|0?\.\d{1,6}|\*\.\w+|[a-z_]*\.\*",
    re.IGNORECASE,
)
_COUNT = re.compile(r"\d{1,7}|\d{1,6}0{4,}")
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
    "hooks.slack.com/services/": r"\w+/\w+/\w{16,}",
    "dckr_pat_": r"[\w-]{16,}",
    "eyJ": r"[\w-]{8,2000}\.eyJ[\w-]{8,8000}\.[\w-]{8,}",  # a JSON Web Token
}
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----([^-]{16,20000})")
_HTTP_CREDENTIALS = re.compile(
    r"\b(?:[Bb]earer +|Basic +(?=[\w+/]{1,200}?[A-Z]))"  # base64 has capitals inside it, and a word has not
    r"(?=[A-Za-z]{0,200}[\d=_])([\w.~+/=-]{8,})"
)
# As proxies and databases are given, with no scheme.
_BARE_ADDRESS = re.compile(r"(?<![^\s=\"'])[\w.-]{1,80}:([^\s/@]{4,256})@(?:[\w.-]{1,256}:\d{2,5}\b|tcp\()")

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
_NAMED_LIST = re.compile(rf"""{_NAME}["']\s*:\s*\[([^\[\]{{}}]{{1,4096}})\]""")
_NAMED_VALUES = (
    re.compile(
        rf"""{_NAME}(?=(\\*["'])\s*:\s*\[?\s*\2((?:\\.|[^\\]){{0,4096}}?)\2)"""
    ),  # JSON, also inside a JSON string
    re.compile(rf"""{_NAME}(?=(["'])\s*:\s*(\d{{8,80}})\b)"""),
    re.compile(rf"""{_NAME}=(["'])(.{{0,4096}}?)\2"""),
    re.compile(rf"""{_NAME}(?==()([^\s"'&;,]{{1,4096}}))"""),
    # A header, or YAML, but not a sentence.
    re.compile(rf"""{_NAME}(?=: +(?![a-z]+ [a-z])()(?:Bearer +|Basic +|Token +)?([^\s"',}}]{{8,4096}}))"""),
    re.compile(r"""(?i)\b(Authorization|X-[\w-]{1,80}):()(?:Bearer +|Basic +|Token +)?([^\s"',}]{8,4096})"""),
    re.compile(r"""(?<!\S)--(?:[\w-]{1,80}\.){0,8}([\w-]{1,80})(?= +(["']?)([^\s"']{1,4096}))"""),
)
_STANDS_FOR_A_VALUE = re.compile(
    r"\$[A-Za-z_({]"  # a variable
    r"|~|\./|/(?!(?=[A-Za-z0-9+/]{39}$).*[A-Z].*[A-Z])"  # a file, but not a cloud key that begins with a slash
    r"|--|-[A-Za-z.=_]*\d?$|-\w\w?[.=]"  # the next flag
    r"|[<\[{]"  # a placeholder
)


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
    counts_tokens = "TOKEN_" in name and _COUNT.fullmatch(value)  # such as TOKEN_LIMIT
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
    if "@" in text:
        found += [password for password in _BARE_ADDRESS.findall(text) if not password.startswith("$")]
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
            spans += [match.span() for match in re.finditer(_token_pattern(opening, rest), text, re.ASCII)]
    return sorted(spans)


def _token_pattern(opening: str, rest: str) -> str:
    """Within a path or a longer name, such as /models/hf_Llama3Instruct8B, it must have a real token's length."""
    opening = re.escape(opening)
    stands_alone = rf"(?<![A-Za-z0-9/-]{opening})|(?<=://{opening})"
    follows_an_escape = rf"(?<=\\[nrt]{opening})|(?<=%[0-9A-F]{{2}}{opening})"
    is_long = rf"(?<![A-Za-z0-9]{opening})(?=[\w-]{{0,80}}?[A-Za-z0-9]{{30}}|[\w-]{{60}})"
    # A pattern that begins with plain letters is searched for many times faster.
    return f"{opening}(?:{stands_alone}|{follows_an_escape}|{is_long}){rest}"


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
    if re.search("token|secret", user):
        return True
    return len(user) >= 12 or (len(user) >= 5 and not user.islower()) or bool(re.search(r"\d", user))


def _named_secrets(text: str) -> Iterator[str]:
    lowered = text.lower()
    if not any(stem in lowered for stem in _STEMS):
        return
    for pattern in _NAMED_VALUES:
        for name, _, value in pattern.findall(text):
            if _is_named_secret(_in_capitals(name), value):
                yield value
    for name, items in _NAMED_LIST.findall(text):
        for _, value in re.findall(r"""(["'])(.*?)\1""", items):
            if _is_named_secret(_in_capitals(name), value):
                yield value


def _is_named_secret(name: str, value: str) -> bool:
    """Stricter than for a variable: engines have many options with such a word somewhere in their names."""
    if _STANDS_FOR_A_VALUE.match(value):
        return False
    if name.endswith(("SIGNATURE", "_SIG")) or name == "SIG":
        return bool(re.fullmatch(r"[\w%+/=-]{16,}", value))
    if not any(word.end() == len(name) for word in _SECRET_WORD.finditer(name)):
        looks_random = len(value) >= 24 and value.isalnum() and bool(_RANDOM.fullmatch(value))
        return looks_random and is_secret_name(name)
    may_be_a_word = re.search(r"(?<!API_)(?<!ACCESS_)(?<!SECRET_)(?<!PRIVATE_)(?<![A-Z])KEYS?$", name)
    if may_be_a_word and re.fullmatch(r"[A-Za-z_.]*\d?|\d{1,7}", value):
        return False
    if name.endswith("TOKEN") and _COUNT.fullmatch(value):
        return False
    return is_secret(name, value)

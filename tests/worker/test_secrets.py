"""Secrets are known by name and by shape, and are masked however a job spells or packs them."""

import base64
import bz2
import gzip
import io
import json
import lzma
import random
import tarfile
import zipfile
from urllib.parse import quote, quote_plus

import pytest

from llmdyno.config.env import Value
from llmdyno.plan.env import Vault, set_secrets_apart
from llmdyno.worker.redaction import Redactor
from llmdyno.worker.scrub import scrub
from llmdyno.worker.secret_shapes import secrets_in

MADE_UP = "Zq7" * 12
SECRET = 'open/ses ame+"é"-42?'


def shown(**variables):
    env = {name: Value(text, "--env") for name, text in variables.items()}
    return set_secrets_apart(env, {}, Vault())


@pytest.mark.parametrize(
    ("name", "template", "secret"),
    [
        *((name, "{}", "sesame") for name in ("X_PASS", "X_PWD", "DBPASS", "BASIC_AUTH", "GH_PAT", "COOKIE", "MY_KEY")),
        ("AUTHORIZATION", "{}", "Bearer sesame"),
        ("CACHE_KEY", "{}", MADE_UP),
        ("DB_PASS", "{}", "1234"),
        ("INDEX", "https://{}@host.example/simple", "tok3n"),
        ("INDEX", "https://{}@host/simple", "a-token-without-digits"),
        ("REPO", "git+https://{}:x-oauth-basic@host.example/r.git@main", "tok3n"),
        ("REPO", "git+https://me:{}@host.example/r.git@main", "sesame"),
        *(
            ("URL", f"postgres://me:{{}}@{host}/db", password)
            for host in ("db", "db.example:5432", "[::1]")
            for password in ("pa/ss", "p@ss/w:rd", "pa#s?s", "it's", "$3cret!")
        ),
        ("URL", "https://me:{}@db.example/", "12/34"),
        ("URL", "https://me@mail.example:{}@db.example/", "sesame"),
        ("URL", "redis://:{}@cache:6379", "sesame"),
        ("URLS", "http://a.example:80/x,http://me:{}@b.example", "sesame"),
        ("URL", "https://host.example/x?a=1&access_token={}&b=2", "sesame"),
        ("URL", "https://host.example/x?X-Amz-Signature={}", MADE_UP),
        *(
            ("NOTE", "use {} here", opening + MADE_UP)
            for opening in ("hf_", "ghp_", "github_pat_", "sk-proj-", "glpat-")
        ),
        ("CONFIG", '{{"store": {{"api_key": "{}", "key": "status"}}}}', "open sesame"),
        ("CONFIG", "{{'clientSecret': '{}'}}", "sesame"),
        ("CONFIG", '{{"inner": "{{\\"password\\": \\"{}\\"}}"}}', "sesame"),
        ("DSN", "Server=db;User=me;Password={};", "sesame"),
        ("HEADERS", "X-Api-Key: {}", "sesame-42"),
        ("EXTRA_ARGS", "--port 80 --api-key {}", "sesame"),
        *((name, "{}", "sesame") for name in ("SMTPPASS", "ADMINPWD", "PASS_WORD", "DB_PASS_PROD", "AUTH_HEADER")),
        ("INDEX", "https://{}@host/simple", "secrettoken"),
        ("HTTPS_PROXY", "me:{}@proxy.example:3128", "sesame"),
        ("DSN", "me:{}@tcp(db:3306)/x", "sesame"),
        ("HEADERS", "X-Api-Key:{}", "sesame-42"),
        ("HEADERS", "Authorization:Bearer {}", "opensesame"),
        ("HEADERS", "Basic {}", "bWU6c2VzYW1l"),
        ("HOOK", "https://{}", f"hooks.slack.com/services/T0/B0/{MADE_UP}"),
        *(("NOTE", before + "{}", f"hf_{MADE_UP}") for before in ("line\\n", "a%20", "my-", "/keys/")),
        ("CONFIG", '{{"api_key": {}}}', "12345678901"),
        ("CONFIG", '{{"api_keys": ["$FIRST", "{}"]}}', "sesame-42"),
        ("CONFIG", '{{"api_key_prod": "{}"}}', MADE_UP),
        *(("CONFIG", '{{"secret": "{}"}}', secret) for secret in ("-open42sesame", "$3same", f"/{MADE_UP}Z+q")),
    ],
)
def test_a_secret_is_set_apart(name, template, secret):
    env, secrets = shown(**{name: template.format(secret)})
    assert env == {name: template.format("[redacted]")}
    assert list(secrets) == [name]


def test_a_copy_of_a_secret_is_found_whichever_comes_first():
    env, _ = shown(COPY="sesame", URL="https://me:sesame@host")
    assert env["COPY"] == "[redacted]"


@pytest.mark.parametrize(
    "variable",
    [
        *("SORT_KEY=status", "OUTPUT_KEY=output", "MAX_TOKENS=4096", "MAX_TOKEN_LEN=1024", "EOS_TOKEN=</s>"),
        *("TOKENIZERS_PARALLELISM=false", "PWD=/home/me", "OLDPWD=/home", "BYPASS=cache", "ENABLE_X_PASS=1"),
        *("HF_HUB_DISABLE_IMPLICIT_TOKEN=1", "HF_TOKEN_PATH=/run/token", "AUTHOR=someone", "SSH_AUTH_SOCK=/tmp/a"),
        *("NUM_KEY_VALUE_HEADS=128", "PACKAGE=hf_transfer", "NAME=sk-learn-style-long-name", "MODE=Basic settings"),
        *("R=ssh://git@host.example/r", "R=https://alice@host.example/r", "R=git+https://host.example/r.git@v1.2"),
        *("R=https://host.example:8443/r.git@main", "I=docker://registry:5000/image@sha256:0a1b2c"),
        *("U=http://[::1]:80/a@b.example", "U=http://host:8000/@me", "U=https://$USER:$PASSWORD@host.example"),
        *("PASS=decode", "LLVM_PASS=unroll", "POST_GRAD_PASS=fuse", "NUM_PASS=1000", "AUTH=basic", "FILE_PAT=*.json"),
        *("SGLANG_INIT_NEW_TOKEN_RATIO=0.75", "SGLANG_SIMULATE_ACC_TOKEN_MODE=fixed"),
        *("MODEL=/models/hf_DeepSeekR1Distill32B", "MODEL=org/sk-Llama3Instruct8Bfp8"),
        *("I=image:v1.20@sha256:1234ab", "TOKEN_BUDGET=8k", "MAX_TOKEN=4096"),
        *("PROMPT=Tell me a secret: something about cats", "PROMPT=Basic arithmetic2024"),
    ],
)
def test_an_ordinary_value_is_left_alone(variable):
    name, _, value = variable.partition("=")
    assert shown(**{name: value}) == ({name: value}, {})


@pytest.mark.parametrize(
    "arguments",
    [
        "--max-num-batched-tokens 8192 --speculative-token-map map.pt --ssl-keyfile key.pem --tokenizer org/name",
        '--hf-overrides {"eos_token": "end", "bos_token_id": 1, "num_key_value_heads": 8, "key": "text"}',
        '--compilation-config {"pass_config": {"fuse": true}, "post_grad_custom_post_pass": "my.Pass"}',
        "--reasoning-end-token </think> --sort-key=latency --api-key $KEY --key-file /run/key",
        '--kv-transfer-config {"key": "layer0", "signature": "forward(input_ids,positions)"}',
        "--max-token 100000000 --num-token=123456789 --warmup-token 20000000",
        '--hf-overrides {"tool_call_token": "call"}',
        "--model /models/hf_Llama3Instruct8Bchat --allow-credentials -tp 2 --allow-credentials -O3 --disable-pass licm",
        "--allow-credentials -cc.mode=3 --speculative-token-map org/Llama3Instruct8BTokenMap32768",
    ],
)
def test_ordinary_arguments_hold_no_secret(arguments):
    assert secrets_in(arguments) == ()


def test_a_token_that_nobody_named_is_masked_in_a_log():
    data, stream = f"a hf_{MADE_UP} b https://me:pa/ss@host.example c".encode(), Redactor(())
    output = b"".join(stream.feed(data[at : at + 7]) for at in range(0, len(data), 7)) + stream.flush()
    assert b"pa/ss" not in output
    assert stream.mask(output) == b"a [redacted] b https://me:[redacted]@host.example c"


def zipped(content, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        archive.writestr("inner", content)
    return buffer.getvalue()


def unzipped(data):
    return zipfile.ZipFile(io.BytesIO(data)).read("inner")


def tarred(content):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        header = tarfile.TarInfo("inner")
        header.size = len(content)
        archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


def untarred(data):
    return tarfile.open(fileobj=io.BytesIO(data)).extractfile("inner").read()


def scrubbed(tmp_path, content, secret=SECRET):
    (out := tmp_path / "out").mkdir(exist_ok=True)
    (out / "file").write_bytes(content)
    for _ in range(2):  # by the supervisor, and again as the files are collected
        scrub(out, Redactor([secret]))
    [path] = out.iterdir()
    return path.name, path.read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("spell", [str, quote, quote_plus, lambda text: json.dumps(text)[1:-1]])
def test_each_spelling_is_masked_in_each_encoding(tmp_path, encoding, spell):
    name, content = scrubbed(tmp_path, f"<{spell(SECRET)}>".encode(encoding))
    assert name == "file"
    assert content.decode(encoding).replace("*", "") == "<>"


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("before", [b"", b"me:", b"you:", b"them:"])
def test_base64_is_masked_at_any_offset(tmp_path, encode, before):
    name, content = scrubbed(tmp_path, encode(before + SECRET.encode() + b"\n"))
    assert name == "file"
    assert content.count(b"*") >= len(SECRET.encode()) * 4 // 3 - 2


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (gzip.compress, gzip.decompress),
        (bz2.compress, bz2.decompress),
        (lzma.compress, lzma.decompress),
        (zipped, unzipped),
        (lambda content: zipped(content, zipfile.ZIP_STORED), unzipped),
        (tarred, untarred),
    ],
)
def test_an_archive_is_masked_and_still_opens_and_a_clean_one_is_untouched(tmp_path, pack, unpack):
    name, content = scrubbed(tmp_path, pack(f"<{SECRET}>".encode()))
    assert (name, unpack(content)) == ("file", b"<" + b"*" * len(SECRET.encode()) + b">")
    clean = pack(zipped(b"nothing"))
    assert scrubbed(tmp_path, clean) == ("file", clean)


LONG = (SECRET * 9).encode()  # so that it is really compressed


@pytest.mark.parametrize(
    "content",
    [
        zipped(gzip.compress(LONG)),
        tarred(zipped(LONG)),
        zipped(LONG)[:-30],
        b"\x28\xb5\x2f\xfd zstd, which the standard library cannot open",
        base64.encodebytes(b"x" * 50 + SECRET.encode()),
    ],
    ids=["gzip in zip", "zip in tar", "damaged", "zstd", "wrapped base64"],
)
def test_a_file_that_cannot_be_masked_is_withheld(tmp_path, content):
    assert scrubbed(tmp_path, content)[0] == "file.withheld"


def test_a_pin_spoils_no_figures_and_no_noise(tmp_path):
    content = b"0.1234 912345 " + random.Random(1).randbytes(2**16)
    assert scrubbed(tmp_path, content, secret="1234") == ("file", content)

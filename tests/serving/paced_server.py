"""An OpenAI-style server that keeps a set pace, has every known quirk, and logs its own times.

Options are path parts, so that one process serves every test: `/ttft=0.5/tpot=0.05/role-first/v1/completions`.
Run as a script it prints its port. It shares no code with the product.
"""

import asyncio
import json
import resource
import sys
import time
import zlib
from collections import defaultdict

LOGS = defaultdict(list)  # by the path's options
ACTIVE = defaultdict(int)
COUNTERS = defaultdict(lambda: defaultdict(float))
SEEN = defaultdict(set)
MOST_SCRAPED = defaultdict(int)  # the most streams that /metrics has shown
PEERS = set()
WAVE = []
OVERLOAD_SECONDS = 4
TEMPLATE_TOKENS = 7
PAUSE = object()
WORDS = [" naïve", " The", " quick", ",", " fox", " said", ' "', "no", " and", " then", " left", ".", "\n"]
DEFAULTS = {}
ROUTES = {}  # extra ones: path -> function of the body and headers, giving a status and a value


def count_tokens(body, options):
    """One token a word, or two for a word that starts with the `split` option."""
    prompt = body.get("prompt", body.get("input"))
    if isinstance(prompt, list):
        return len(prompt)
    if prompt is None:
        parts = [[{"text": m["content"]}] if isinstance(m["content"], str) else m["content"] for m in body["messages"]]
        prompt = " ".join(part.get("text", "") for content in parts for part in content)
    words = prompt.split()
    extra = sum(word.startswith(options["split"]) for word in words) if "split" in options else 0
    return len(words) + extra + (TEMPLATE_TOKENS if "messages" in body else 0)


class Proxy:
    """What lies between the engine and the socket: compression, and a buffer that is flushed by size or by a timer."""

    OPTIONS = frozenset({"buffer", "timer", "encoding"})

    def __init__(self, options, write):
        self.options, self.write = options, write
        self.held = b""
        self.packer = self.new_packer()
        self.ended = False
        self.let_through = int(options.get("let-through", 0))
        if "timer" in options:
            self.on_timer()

    def new_packer(self):
        bits = {"gzip": 31, "deflate": -15 if "raw" in self.options else 15}.get(self.options.get("encoding"))
        return bits and zlib.compressobj(wbits=bits)

    def on_timer(self):
        self.flush()
        if not self.ended:
            asyncio.get_running_loop().call_later(float(self.options["timer"]), self.on_timer)

    def put(self, data):
        if self.let_through:
            self.let_through -= 1
            self.write(data)
            return
        if self.packer:
            data = self.packer.compress(data)
            if "members" in self.options:
                data += self.packer.flush()
                self.packer = self.new_packer()
            elif "no-flush" not in self.options:
                data += self.packer.flush(zlib.Z_SYNC_FLUSH)
        self.held += data
        if "timer" in self.options:
            return
        size = int(self.options.get("buffer", 1))
        if len(self.held) >= size:
            self.flush(len(self.held) // size * size if "exact" in self.options else None)

    def flush(self, count=None):
        data = self.held[:count]
        self.held = self.held[len(data) :]
        if data:
            self.write(data)

    def end(self):
        self.ended = True
        self.held += self.packer.flush() if self.packer else b""
        self.flush()


class Stream:
    """One reply, written on a schedule that does not drift."""

    def __init__(self, peer, scope, options, body, entry):
        self.peer, self.scope, self.options, self.entry = peer, scope, options, entry
        self.chat = "messages" in body
        self.asked = body["max_tokens"]
        self.total = min(self.asked // (2 if "short" in options else 1), int(options.get("stop-at", self.asked)))
        self.choices = int(options.get("choices", body.get("n", 1)))
        self.proxy = Proxy(options, lambda data: peer.write(self.frame(data))) if Proxy.OPTIONS & set(options) else None
        self.wants_usage = body.get("stream_options", {}).get("include_usage") and "no-usage" not in options
        self.sent = 0
        self.tpot = float(options.get("tpot", 0.001))
        self.first_due = entry["received"] + float(options.get("ttft", 0.005))
        self.plain = {}
        framing = "Connection: close" if "unchunked" in options else "Transfer-Encoding: chunked"
        if "encoding" in options:
            framing += f"\r\nContent-Encoding: {options['encoding']}"
        head = f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n{framing}\r\n\r\n"
        peer.write(head.encode())
        if "bom" in options:
            self.send("\ufeff")
        if "role-first" in options and self.chat:
            self.send(self.event({"index": 0, "delta": {"role": "assistant", "content": ""}}))
        if "blank-first" in options:
            self.send(self.event(self.choice("")))
        if "comments" in options:
            self.send(": ping\n\n")
        if "waves" not in options:
            self.at(self.first_due, self.tick)
        else:
            WAVE.append(self)
            if len(WAVE) == 1:
                self.await_wave()

    def await_wave(self, turns=0):
        """Reply once every connection has asked, so that streams overlap however late either side runs.

        Turns of the loop are counted, not seconds: each accepts a connection that still waits in the backlog.
        """
        if turns < 20 or len(WAVE) < len(PEERS):
            asyncio.get_running_loop().call_later(0.002, self.await_wave, turns + 1)
            return
        overloaded = len(WAVE) > int(self.options.get("capacity", len(WAVE)))
        while WAVE:
            stream = WAVE.pop()
            stream.first_due = time.monotonic() + OVERLOAD_SECONDS * overloaded
            stream.at(stream.first_due, stream.tick)

    def at(self, moment, step):
        asyncio.get_running_loop().call_later(max(moment - time.monotonic(), 0), step)

    def choice(self, text, finish=None):
        if not self.chat:
            return {"index": 0, "text": text, "logprobs": None, "finish_reason": finish, "stop_reason": None}
        fields = self.options.get("reasoning", "content").split("+") if self.sent < self.total / 2 else ["content"]
        return {"index": 0, "delta": dict.fromkeys(fields, text), "logprobs": None, "finish_reason": finish}

    def event(self, choice, **more):
        chunk = {"id": "cmpl-0123456789abcdef0123456789abcdef", "object": "text_completion", "created": 1700000000}
        choices = [choice | {"index": index} for index in range(self.choices)] if choice else []
        if "numbered" in self.options and choice:
            choices = [choice | {"index": self.sent}]
        groups = [[each] for each in choices] if choices and "joint" not in self.options else [choices]
        return "".join(
            self.lines(chunk | {"model": "paced", "choices": group, "usage": None, **more}) for group in groups
        )

    def lines(self, chunk):
        if "multi-line" in self.options:
            lines = json.dumps(chunk, indent=1).splitlines()
            return "event: message\n" + "".join(f"data: {line}\n: aside\n" for line in lines) + "\n"
        space = "" if "no-space" in self.options else " "
        return f"data:{space}{json.dumps(chunk, ensure_ascii=False, separators=(',', ':'))}\n\n"

    def encode(self, text):
        line_end = "\r\n" if "crlf" in self.options else "\r" if "cr" in self.options else "\n"
        return text.replace("\n", line_end).encode()

    def frame(self, data):
        return data if "unchunked" in self.options else b"%x\r\n%s\r\n" % (len(data), data)

    def send(self, text):
        if self.proxy:
            self.proxy.put(self.encode(text))
        else:
            self.peer.write(self.frame(self.encode(text)))

    def usage(self):
        usage = {"prompt_tokens": self.entry["prompt_tokens"], "completion_tokens": self.sent * self.choices}
        usage["total_tokens"] = sum(usage.values())
        if "claims" in self.options:
            usage = {"prompt_tokens": usage["prompt_tokens"], "completion_tokens": json.loads(self.options["claims"])}
        if "usage-keys" in self.options:
            usage = {name: usage[name] for name in self.options["usage-keys"].split("+")}
        if "hits" in self.entry and "reports-hits" in self.options:
            usage["prompt_tokens_details"] = {"cached_tokens": self.entry["hits"]}
        if "cached" in self.options:
            usage["prompt_tokens_details"] = {"cached_tokens": int(self.options["cached"])}
        return usage

    def tick(self):
        options = self.options
        if self.peer.transport.is_closing():
            return self.leave()
        if len(LOGS[self.scope]) < int(options.get("gather", 0)):  # no reply starts before all have been asked for
            return self.at(time.monotonic() + 0.5, self.tick)
        if MOST_SCRAPED[self.scope] < int(options.get("scraped", 0)):
            return self.at(time.monotonic() + 0.05, self.tick)
        if self.entry.get("fault") and self.sent >= 2:
            return self.break_down(self.entry["fault"])
        self.sent = min(self.sent + (int(options.get("bundle", 1)) if self.sent else 1), self.total)
        last, word = self.sent == self.total, WORDS[self.sent % len(WORDS)]
        blank = "blank-tokens" in options and (self.sent % 3 == 1 or last)
        finish = ("stop" if "short" in options else "length") if last else None
        if "comments" in options:
            self.send(": ping\n\n")
        if "pings" in options:
            self.send("event: ping\ndata: still here\n\n")
        if finish or blank or self.chat or self.proxy or "running-usage" in options:
            usage = self.usage() if "running-usage" in options or (last and "usage-with-text" in options) else None
            self.send(
                self.event(
                    self.choice("" if blank else word, None if "late-finish" in options else finish), usage=usage
                )
            )
        else:
            if word not in self.plain:  # so that the server is not the limit
                self.plain[word] = self.frame(self.encode(self.event(self.choice(word))))
            self.peer.write(self.plain[word])
        self.peer.then(self.stamp)
        now = time.monotonic()
        if last:
            return self.at(
                now + float(options.get("late-usage", options.get("late-finish", 0))), lambda: self.end(finish)
            )
        ahead = min(int(options.get("bundle", 1)), self.total - self.sent)
        if (self.sent - int("all-steps" not in options)) % int(
            options.get("step", 1)
        ):  # an event for each of its tokens
            return self.tick()
        ahead = max(ahead, int(options.get("step", 1)))
        return self.at(self.first_due + (self.sent - 1 + ahead) * self.tpot, self.tick)

    def stamp(self):
        self.entry.setdefault("first", now := time.monotonic())
        self.entry.update(last=now, tokens=self.sent)

    def end(self, finish):
        self.leave()
        if "late-finish" in self.options:
            self.send(self.event(self.choice("", finish)))
        if self.wants_usage and "usage-with-text" not in self.options:
            self.send(self.event(None, usage=self.usage()))
        if "no-done" not in self.options:
            self.send("data: [DONE]\n\n")
        if self.proxy:
            self.proxy.end()
        if "unchunked" not in self.options and "linger" not in self.options:
            self.peer.write(b"0\r\n\r\n")
        if "unchunked" in self.options or "hang-up" in self.options:
            self.peer.close()

    def leave(self):
        ACTIVE[self.scope] -= 1
        counters = COUNTERS[self.scope]
        counters["vllm:num_preemptions_total"] += "preempt" in self.options
        if "speculate" in self.options:
            for name, count in {"drafts": 10, "draft_tokens": 40, "accepted_tokens": 15}.items():
                counters[f"vllm:spec_decode_num_{name}_total"] += count

    def break_down(self, fault):
        self.leave()
        if fault == "cut":
            self.peer.close()
        elif fault == "ends-early":
            self.peer.write(b"0\r\n\r\n")
        elif fault == "error-event":
            self.send("event: error\ndata: engine died\n\n")
        elif fault != "hang":
            self.send('data: {"error": {"message": "engine died"}}\n\n' if fault == "error" else "data: {oops\n\n")
            self.send("data: [DONE]\n\n")
            self.peer.write(b"0\r\n\r\n")


class Peer(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.buffer, self.options, self.held = transport, b"", {}, []
        PEERS.add(self)

    def connection_lost(self, error):
        PEERS.discard(self)

    def write(self, data):
        if "dribble" not in self.options:
            return self.put(data)
        # The last bytes come in a read of their own: within a character, an event's end or the framing.
        cut = 1 + len(data) % 7
        self.then(lambda: self.put(data[:-cut]))
        self.held += [PAUSE, lambda: self.put(data[-cut:])]
        return len(self.held) > 2 or self.release()

    def put(self, data):
        return self.transport.is_closing() or self.transport.write(data)

    def then(self, step):
        """Run a step once all that was written has really left."""
        return self.held.append(step) if self.held else step()

    def release(self, waited=False):
        while self.held:
            if self.held[0] is PAUSE and not waited:
                return asyncio.get_running_loop().call_later(0.001, self.release, True)
            waited = False
            if (step := self.held.pop(0)) is not PAUSE:
                step()
        return None

    def close(self):
        self.then(self.transport.close)

    def data_received(self, data):
        received = time.monotonic()
        self.buffer += data
        head, whole, rest = self.buffer.partition(b"\r\n\r\n")
        if not whole:
            return
        first, *lines = head.decode().split("\r\n")
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        if len(rest) >= int(headers.get("content-length", 0)):
            self.buffer = b""
            request = first.split()[1].partition("?")[0], headers, json.loads(rest) if rest else {}, received
            asyncio.get_running_loop().call_soon(self.route, *request)  # after the others that wait have been stamped

    def answer(self, status, value, header=""):
        data = (value if isinstance(value, str) else json.dumps(value)).encode()
        if self.options.get("encoding") == "gzip":
            data, header = zlib.compress(data, wbits=31), header + "Content-Encoding: gzip\r\n"
        self.write(b"HTTP/1.1 %d X\r\n%sContent-Length: %d\r\n\r\n%s" % (status, header.encode(), len(data), data))

    def route(self, path, headers, body, received):
        scope, api, route = path.partition("/v1/") if "/v1/" in path else path.rpartition("/")
        options = self.options = DEFAULTS | dict(part.partition("=")[::2] for part in scope.split("/") if part)
        if path in ROUTES:
            return self.answer(*ROUTES[path](body, headers))
        if "redirect" in options and route != "log":
            origin = f"http://127.0.0.1:{options['to-port']}" if "to-port" in options else ""
            moved = path if "loop" in options else path.replace("/redirect=", "/Moved=")
            return self.answer(int(options["redirect"]), "", f"Location: {origin}{moved}\r\n")
        if "key" in options and api == "/v1/" and headers.get("authorization") != f"Bearer {options['key'][::-1]}":
            return self.answer(401, {"error": {"message": f"bad key: {headers.get('authorization')}"}})
        if route in ("completions", "chat/completions", "embeddings"):
            return self.generate(scope, options, route, body, received)
        if route == "metrics" and "metrics" in options:
            MOST_SCRAPED[scope] = max(MOST_SCRAPED[scope], ACTIVE[scope])
            gauges = {"vllm:num_requests_running": ACTIVE[scope], "vllm:num_requests_waiting": 3}
            series = gauges | {"vllm:kv_cache_usage_perc": ACTIVE[scope] / 100} | COUNTERS[scope]
            return self.answer(
                200, "".join(f'{name}{{model_name="a b}}"}} {value}\n' for name, value in series.items())
            )
        if route == "tokenize" and "tokenize" in options:
            if options["tokenize"] == "llama":
                return self.answer(200, {"tokens": [7] * count_tokens({"prompt": body.get("content", "")}, options)})
            return self.answer(200, {"count": count_tokens(body, options)})
        known = {"log": LOGS[scope], "health": {}, "models": {"data": [{"id": "paced"}]}}
        return self.answer(200, known[route]) if route in known else self.answer(404, {"detail": "Not Found"})

    def generate(self, scope, options, route, body, received):
        if "text-only" in options and isinstance(body.get("prompt"), list):
            return self.answer(422, {"detail": "prompt must be a string"})
        if "strict" in options and {"ignore_eos", "cache_salt"} & set(body):
            return self.answer(400, {"error": {"message": "unknown field"}})
        if options.get("refuse") in body:
            return self.answer(422, {"detail": "extra fields are not permitted"})
        if isinstance(body.get("prompt"), list) and max(body["prompt"]) >= int(options.get("vocab", 2**31)):
            words = "no" if "terse" in options else f"Token id {max(body['prompt'])} is out of vocabulary"
            return self.answer(int(options.get("status", 400)), {"error": {"message": words}})
        entry = {"received": received, "prompt_tokens": count_tokens(body, options), "active": ACTIVE[scope] + 1}
        LOGS[scope].append(entry | {"body": body} if "keep" in options else entry)
        entry = LOGS[scope][-1]
        if "fault" in options and len(LOGS[scope]) % int(options.get("every", 1)) == 0:
            entry["fault"] = options["fault"]
        if entry.get("fault", "").isdigit():
            return self.answer(int(entry["fault"]), {"error": {"message": "no capacity"}})
        if entry.get("fault") == "unstreamed":
            return self.answer(200, {"choices": [{"text": "all at once"}]})
        if "metrics" in options or "no-salt" in options:
            entry["hits"] = self.count_cache_hits(scope, options, body, entry["prompt_tokens"])
        if route == "embeddings":
            answer = {"data": [{"embedding": [0.5] * 64}], "usage": {"prompt_tokens": entry["prompt_tokens"]}}
            return asyncio.get_running_loop().call_later(float(options.get("ttft", 0.005)), self.answer, 200, answer)
        ACTIVE[scope] += 1
        return Stream(self, scope, options, body, entry)

    def count_cache_hits(self, scope, options, body, tokens):
        """Blocks of 16 tokens, each hashed with all before it and with the salt, as vLLM does."""
        prompt = body.get("prompt") or " ".join(str(message["content"]) for message in body.get("messages", []))
        prompt = prompt.split() if isinstance(prompt, str) else prompt
        salt = None if "no-salt" in options else body.get("cache_salt")
        blocks = {hash((salt, *prompt[:end])) for end in range(16, len(prompt) + 1, 16)}
        COUNTERS[scope]["vllm:prefix_cache_queries_total"] += tokens
        switched_off = "cache-prompt" in options and body.get("cache_prompt") is False
        hits = 0 if switched_off else 16 * len(blocks & SEEN[scope])
        COUNTERS[scope]["vllm:prefix_cache_hits_total"] += hits
        SEEN[scope] |= blocks
        return hits


async def serve(port, tls=None):
    server = await asyncio.get_running_loop().create_server(Peer, "127.0.0.1", port, backlog=4096, ssl=tls)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.sleep(7200)  # so that it ends even if its test was killed


def main(port=0, certificate=None):
    import ssl

    import uvloop

    tls = None
    if certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65536), hard))
    uvloop.run(serve(port, tls))


if __name__ == "__main__":
    main(0, *sys.argv[1:])

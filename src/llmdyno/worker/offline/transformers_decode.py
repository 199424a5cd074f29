"""Decoding with fixed shapes and addresses, so that a step can be compiled, and replayed as one CUDA or HIP graph."""

import argparse
from collections.abc import Callable
from typing import Any

ROOM_STEP = 64  # tokens; nearby lengths share a decoder
WARM_UP_STEPS = 2


def _fixed_cache(room: int, slots: Any) -> Any:
    """It writes at the positions that `slots.now` holds, and always gives all of its room."""
    from transformers import DynamicCache

    class FixedCache(DynamicCache):
        def update(self, keys: Any, values: Any, layer: int, *_: Any, **__: Any) -> Any:
            if layer not in slots.stores:
                slots.stores[layer] = [x.new_zeros(*x.shape[:2], room, x.shape[3]) for x in (keys, values)]
            kept_keys, kept_values = slots.stores[layer]
            return kept_keys.index_copy_(2, slots.now, keys), kept_values.index_copy_(2, slots.now, values)

    return FixedCache()


def check_supported(config: Any, room: int) -> None:
    kinds = set(getattr(config, "layer_types", None) or ()) - {"full_attention"}
    window = getattr(config, "sliding_window", None)
    windowed = window and window < room and (kinds or not getattr(config, "layer_types", None))
    if kinds - {"sliding_attention"} or windowed or config.is_encoder_decoder:
        raise ValueError("--decode static, --decode graph and --compile need a model whose layers see every token.")


class Decoder:
    """For one batch size and one length of cache."""

    def __init__(self, model: Any, batch: int, room: int, options: argparse.Namespace) -> None:
        import torch

        check_supported(model.config, room)
        self.torch, self.model, self.room = torch, model, room
        self.stores: dict[int, list[Any]] = {}
        self.cache = _fixed_cache(room, self)
        self.columns = torch.arange(room, device=model.device)
        self.tokens, self.positions = (torch.zeros(batch, 1, dtype=torch.long, device=model.device) for _ in range(2))
        self.slot = self.now = torch.zeros(1, dtype=torch.long, device=model.device)
        self.real = torch.ones(batch, room, dtype=torch.bool, device=model.device)
        compiled = options.compile and not options.enforce_eager
        self.forward = torch.compile(self._forward, dynamic=False) if compiled else self._forward
        self.wants_graph = options.decode == "graph" and not options.enforce_eager and model.device.type != "cpu"
        self.replay: Callable[[], None] | None = None
        self.logits: Any = None

    def _forward(self, tokens: Any, positions: Any, keep: int = 1) -> Any:
        slots, dtype = self.now[:, None], self.model.dtype
        # Padding sees itself, since a row that sees nothing gives NaN.
        visible = (self.real[:, None, None] & (self.columns <= slots)) | (self.columns == slots)
        mask = self.torch.zeros_like(visible, dtype=dtype).masked_fill(~visible, self.torch.finfo(dtype).min)
        inputs = {"attention_mask": mask, "position_ids": positions, "past_key_values": self.cache}
        return self.model(input_ids=tokens, **inputs, use_cache=True, logits_to_keep=keep).logits

    def prefill(self, tokens: Any, mask: Any, keep: int = 1) -> Any:
        """The logits of the last `keep` tokens. Padding is on the left."""
        if self.wants_graph and not self.replay:
            self._capture()
        width = tokens.shape[1]
        self.real.fill_(True)[:, :width] = mask.bool()
        self.positions.copy_(mask.sum(1, keepdim=True))
        self.slot.fill_(width)
        self.now = self.columns[:width]
        logits = self._forward(tokens, (mask.cumsum(1) - 1).clamp(min=0), keep)
        self.now = self.slot
        return logits

    def _step(self) -> None:
        self.logits = self.forward(self.tokens, self.positions)[:, -1]
        self.slot.add_(1)
        self.positions.add_(1)

    def _capture(self) -> None:
        """Before any prefill, which overwrites what these steps leave in the cache."""
        cuda = self.torch.cuda
        stream, graph = cuda.Stream(), cuda.CUDAGraph()
        stream.wait_stream(cuda.current_stream())
        with cuda.stream(stream):
            for _ in range(WARM_UP_STEPS):
                self._step()
        cuda.current_stream().wait_stream(stream)
        with cuda.graph(graph, stream=stream):
            self._step()
        self.replay = graph.replay

    def step(self, tokens: Any) -> Any:
        """The logits after one more token for each row. The next step overwrites them."""
        self.tokens.copy_(tokens[:, None])
        (self.replay or self._step)()
        return self.logits

    @property
    def cache_bytes(self) -> int:
        return sum(tensor.nbytes for pair in self.stores.values() for tensor in pair)


def choose(logits: Any, sampling: dict[str, Any]) -> Any:
    if not sampling["temperature"]:
        return logits.argmax(-1)
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    scores = logits.float() / sampling["temperature"]
    for name, warper in (("top_k", TopKLogitsWarper), ("top_p", TopPLogitsWarper)):
        scores = warper(sampling[name])(None, scores) if name in sampling else scores
    return scores.softmax(-1).multinomial(1)[:, 0]

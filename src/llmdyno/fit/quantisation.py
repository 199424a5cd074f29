"""A checkpoint's quantisation: its format, and how many bits each linear layer's weights take."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from llmdyno.fit.matrices import Matrix
from llmdyno.fit.spec import NotUnderstood, Spec

_EXCLUSION_KEYS = (
    *("modules_to_not_convert", "ignored_layers", "ignore", "exclude", "exclude_modules", "llm_int8_skip_modules"),
)
_PREFIXES = ("model.", "model.language_model.", "language_model.model.", "backbone.")
_SYNONYMS = (
    (r"^(?:(?:model|language_model|backbone)\.)+|\.weight$", ""),
    (r"\b(?:block_sparse_moe|feed_forward)\b", "mlp"),
    (r"\bshared_expert\b", "shared_experts"),
    (r"\bin_proj_qkvz\b", "in_proj_qkv"),
)
_MAX_PATTERN = 200


@dataclass(frozen=True)
class Scheme:
    format: str  # as the targets' data names it
    bits: int
    group: int = 0  # weights that share a scale; 0 is a whole row
    scale_bits: int = 16  # with the zero point, if there is one
    column_bytes: int = 0  # GPTQ's group index

    def size(self, matrix: Matrix) -> int:
        scales = matrix.count / (self.group or matrix.columns or 1)
        return int((matrix.count * self.bits + scales * self.scale_bits) / 8) + (
            matrix.columns * matrix.copies * self.column_bytes if matrix.rows else 0
        )


FP8 = Scheme("fp8", 8, 128 * 128, 32)
INT4 = Scheme("int4", 4, 128, 20)
MXFP4 = Scheme("mxfp4", 4, 32, 8)
NVFP4 = Scheme("nvfp4", 4, 16, 8)


class Names:
    """Layers, as quantisation configs name them: a part of a path, a glob, or `re:` and a regular expression."""

    def __init__(self, patterns: Iterable[object]) -> None:
        self.texts = [str(pattern) for pattern in patterns]
        self.parts = {_usual(text) for text in self.texts if not text.startswith("re:") and "*" not in text}
        self.globs = {_usual(text) for text in self.texts if not text.startswith("re:") and "*" in text}
        self.expressions = [_compile(text[3:]) for text in self.texts if text.startswith("re:")]

    def __contains__(self, name: str) -> bool:
        usual = _usual(name)
        path = usual.split(".")
        if any(".".join(path[a:b]) in self.parts for a in range(len(path)) for b in range(a + 1, len(path) + 1)):
            return True
        if any(fnmatch.fnmatchcase(usual, glob) or fnmatch.fnmatchcase(usual, f"{glob}.*") for glob in self.globs):
            return True
        forms = {usual, usual.replace("shared_experts", "shared_expert")}
        forms |= {
            form.replace(".mlp.", f".{other}.") for form in forms for other in ("feed_forward", "block_sparse_moe")
        }
        return any(e.match(prefix + form) for e in self.expressions for form in forms for prefix in ("", *_PREFIXES))


@dataclass(frozen=True)
class Quantisation:
    default: Scheme | None
    excluded: Names = field(default_factory=lambda: Names(()))
    special: tuple[tuple[Names, Scheme], ...] = ()
    quantises_head: bool = False
    quantises_tower: bool = False

    @property
    def formats(self) -> list[str]:
        schemes = [self.default, *(scheme for _, scheme in self.special)]
        return list(dict.fromkeys(scheme.format for scheme in schemes if scheme))

    def scheme_of(self, matrix: Matrix) -> Scheme | None:
        if not matrix.linear or matrix.name in self.excluded or (matrix.name == "lm_head" and not self.quantises_head):
            return None
        if matrix.name == "vision_tower":
            spared = any(re.search("vis(ual|ion)", text) for text in self.excluded.texts)
            return self.default if self.quantises_tower and not spared else None
        return next((scheme for names, scheme in self.special if matrix.name in names), self.default)


def quantisation_config(config: Mapping[str, Any]) -> Spec | None:
    for holder in (config, config.get("text_config")):
        for key in ("quantization_config", "compression_config"):
            if isinstance(holder, dict) and isinstance(holder.get(key), dict) and holder[key]:
                method = str(holder[key].get("quant_method", "")).lower().replace("_", "-")
                return Spec(holder[key], {}, method)
    # MLX and ChatGLM have keys of their own. Such weights are not of full size, though their form is unknown.
    if any(map(config.get, ("quantization_config", "quantization", "quantization_bit"))):
        return Spec({}, {}, "")
    return None


def read_quantisation(spec: Spec) -> Quantisation:
    if spec.model_type not in _READERS:
        raise NotUnderstood(f"the quantisation '{spec.model_type[:40]}' is unknown")
    return _READERS[spec.model_type](spec, [name for key in _EXCLUSION_KEYS for name in spec.items(key) or ()])


def _fp8(spec: Spec, excluded: list[Any]) -> Quantisation:
    block = spec.size("weight_block_size", 128) * spec.size("weight_block_size", 128, 1)
    return Quantisation(Scheme("fp8", 8, block, 32), Names(excluded), quantises_tower=True)


def _packed_integers(spec: Spec, excluded: list[Any]) -> Quantisation:
    bits, method = spec.size("bits", 0) or spec.size("w_bit"), "awq" if spec.model_type == "awq" else "gptq"
    group = 0 if spec.get("group_size") == -1 else spec.size("group_size", 0) or spec.size("q_group_size", 128)
    for pattern, override in spec.section("dynamic").values.items():
        if pattern.startswith("-:"):
            excluded.append(f"re:{pattern[2:]}")
        elif override:
            raise NotUnderstood("its layers have different numbers of bits")
    scheme = Scheme(method, bits, group, 16 + bits, 4 if method == "gptq" else 0)
    return Quantisation(scheme, Names(excluded), quantises_head=spec.get("lm_head") is True)


def _mxfp4(_spec: Spec, excluded: list[Any]) -> Quantisation:
    return Quantisation(None, Names(excluded), ((Names(["experts"]), MXFP4),))


def _quark(spec: Spec, excluded: list[Any]) -> Quantisation:
    def scheme(weight: Spec) -> Scheme:
        if not (found := re.match(r"(fp|u?int)([3468])", str(weight.get("dtype")))):
            raise NotUnderstood(f"Quark's weight type '{str(weight.get('dtype'))[:40]}' is unknown")
        bits, group = int(found[2]), weight.size("group_size", 0) if weight.get("qscheme") == "per_group" else 0
        if found[1] != "fp":
            return Scheme(f"int{bits}", bits, group, 16 + bits)
        return FP8 if bits == 8 else NVFP4 if group == 16 else Scheme(f"mxfp{bits}", bits, 32, 8)

    overrides = spec.section("layer_quant_config")
    weights = {name: overrides.section(name).section("weight") for name in overrides.values}
    special = tuple((Names([name]), scheme(weight)) for name, weight in weights.items() if weight.values)
    default = scheme(spec.section("global_quant_config").section("weight"))
    return Quantisation(default, Names(excluded), special, quantises_tower=True)


def _compressed_tensors(spec: Spec, excluded: list[Any]) -> Quantisation:
    default, special, groups = None, [], spec.section("config_groups")
    if spec.section("sparsity_config").get("format") not in (None, "dense"):
        raise NotUnderstood("its weights are stored sparse")
    for group in map(groups.section, groups.values):
        if not (weights := group.section("weights")).values:
            continue
        bits, shared = weights.size("num_bits"), 0 if weights.get("group_size") == -1 else weights.size("group_size", 0)
        if weights.get("type") == "float":
            scheme = (NVFP4 if shared == 16 else MXFP4) if bits == 4 else FP8
        else:
            scheme = Scheme(f"int{bits}", bits, shared, 16 + (bits if weights.get("symmetric") is False else 0))
        if "Linear" in (targets := group.items("targets") or ["Linear"]):
            default = scheme
        else:
            special.append((Names(targets), scheme))
    if not default and not special:
        raise NotUnderstood("its quantisation config names no weights")
    return Quantisation(default, Names(excluded), tuple(special), quantises_tower=True)


def _modelopt(spec: Spec, excluded: list[Any]) -> Quantisation:
    if spec.section("quantization").values:
        return read_quantisation(Spec(spec.section("quantization").values, {}, "modelopt"))
    if not (scheme := {"FP8": FP8, "NVFP4": NVFP4}.get(str(spec.get("quant_algo")).upper())):
        raise NotUnderstood(f"ModelOpt's method '{str(spec.get('quant_algo'))[:40]}' is unknown")
    return Quantisation(scheme, Names(excluded))


def _bitsandbytes(spec: Spec, excluded: list[Any]) -> Quantisation:
    scale_bits = 8 if spec.get("bnb_4bit_use_double_quant") else 32
    scheme = Scheme("bitsandbytes", 4, 64, scale_bits) if spec.get("load_in_4bit") else Scheme("bitsandbytes", 8, 0, 32)
    return Quantisation(scheme, Names(excluded), quantises_tower=True)


_READERS: dict[str, Callable[[Spec, list[Any]], Quantisation]] = {
    "fp8": _fp8,
    "fbgemm-fp8": _fp8,
    "awq": _packed_integers,
    "gptq": _packed_integers,
    "mxfp4": _mxfp4,
    "quark": _quark,
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
    "bitsandbytes": _bitsandbytes,
}


def _usual(name: str) -> str:
    for pattern, replacement in _SYNONYMS:
        name = re.sub(pattern, replacement, name)
    return name


def _compile(pattern: str) -> re.Pattern[str]:
    # A stranger's expression with a repeated group, or many wildcards, could run for hours.
    if len(pattern) > _MAX_PATTERN or re.search(r"\)[*+{]", pattern) or len(re.findall(r"[*+{]", pattern)) > 4:
        raise NotUnderstood("its quantisation config has a pattern that is too intricate")
    try:
        return re.compile(pattern)
    except re.error:
        raise NotUnderstood("its quantisation config has a broken pattern") from None

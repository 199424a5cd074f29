# Where operators keep their tensors, by argument position.

# GEMMs: `a` is [..., M, K]; `b` is [..., K, N], or [N, K] with `b_is_weight`.
- {a: 0, b: 1, names: ["aten::mm", "aten::bmm", "aten::mv", "aten::_int_mm", "aten::_scaled_mm", "aten::_scaled_mm_v2",
                       "sgl_kernel::fp8_scaled_mm", "sgl_kernel::int8_scaled_mm"]}
- {a: 1, b: 2, bias: 0, names: ["aten::addmm", "aten::addmm_", "aten::baddbmm", "aten::addmv", "aten::addmv_",
                                "aten::_addmm_activation"]}
- {a: 1, b: 2, names: ["_C::cutlass_scaled_mm"]}
- {a: 1, b: 0, b_is_weight: true, names: ["_rocm_C::wvSplitK", "_rocm_C::LLMM1"]}
- {a: 0, b: 1, b_is_weight: true, names: ["vllm::rocm_unquantized_gemm", "vllm::rocm_unquantized_gemm_impl",
    "aiter::gemm_a16w16", "aiter::gemm_a8w8", "aiter::gemm_a8w8_ck", "aiter::gemm_a8w8_blockscale",
    "aiter::gemm_a8w8_blockscale_ck", "aiter::gemm_a8w8_bpreshuffle"]}

# Attention: query, key and value follow each other from position `q` (0). The layout is batch, sequence, heads and
# head size in some order, or `packed`, whose lengths come from the step's annotation.
- {layout: bshd, causal: 8, names: ["aten::_flash_attention_forward"]}
- {layout: bshd, causal: 9, names: ["aten::_efficient_attention_forward"]}
- {layout: bhsd, causal: 10, names: ["aten::_cudnn_attention_forward"]}
- {layout: bhsd, causal: 6, names: ["aten::_scaled_dot_product_cudnn_attention"]}
- {layout: bshd, causal: 5, names: ["flash_attn::_flash_attn_forward", "aiter::mha_fwd", "aiter::fmha_v3_fwd"]}
- {layout: packed, names: ["vllm::unified_attention", "vllm::unified_attention_with_output", "aiter::mha_batch_prefill",
                           "aiter::mha_varlen_fwd", "aiter::fmha_v3_varlen_fwd", "sgl_kernel::fwd"]}

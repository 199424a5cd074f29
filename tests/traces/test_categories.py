import pytest

from llmdyno.traces.categories import categorise
from llmdyno.traces.names import short_name

ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<4, at::native::{}, std::array<char*, 2ul> >(int)"
KERNELS = {
    "gemm": [
        "Cijk_Ailk_Bljk_HHS_BH_MT64x64x32_MI16x16x16x1",
        "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n",
        "nvjet_tst_128x8_64x12_4x1_v_bz_TNT",
        "void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_relu_bf16_64x64>(Params)",
        "void ck::kernel_gemm_xdl_cshuffle_v3<ck::GridwiseGemm>(Argument)",
        "void wvSplitK_hf_sml_<__hip_bfloat16, 64, 2>(int)",
        "_gemm_a8w8_blockscale_kernel",
        "void marlin::Marlin<half, 4>(int4 const*)",
        "triton_tem_fused_mm_0",
    ],
    "attention": [
        "void paged_attention_ll4mi_QKV_mfma16_kernel<__hip_bfloat16>(float)",
        "aiter::fmha_fwd_hd128_bf16_causal",
        "aiter::mla_a16w16_qh16_m16x4_n16x1_coex0_mask1",
        "void flashinfer::BatchPrefillWithPagedKVCacheKernel<1>(P)",
        "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<cutlass::gemm::X>>>(P)",
        "_fwd_grouped_kernel_stage1",
    ],
    "moe": ["fused_moe_kernel", "aiter::fmoe_fp8_blockscale_g1u1", "void vllm::moe::topkGatingSoftmax<8>(float*)"],
    "norm": ["void vllm::rms_norm_kernel<c10::Half>(int)", "triton_red_fused_add_mean_mul_pow_rsqrt_1"],
    "activation": [ELEMENTWISE.format("GeluCUDAKernelImpl(at::TensorIteratorBase&)"), "triton_poi_fused_addmm_silu_2"],
    "rope": ["void vllm::rotary_embedding_kernel<c10::Half, true>(long const*)", "_triton_mrope_forward"],
    "quantisation": ["void vllm::dynamic_per_token_scaled_fp8_quant_kernel<c10::Half>(int)"],
    "sampling": ["void flashinfer::sampling::TopPSamplingFromProbKernel<1024>(float*)", "_gumbel_sample_kernel"],
    "communication": ["rcclGenericKernel", "void aiter::cross_device_reduce_2stage<bf16, 8>(RankData*)"],
    "copy": ["__amd_rocclr_copyBuffer", "void vllm::reshape_and_cache_flash_kernel<float>(float const*)"],
    "convolution": ["naive_conv_ab_nonpacked_fwd_nchw", "sm80_xmma_fprop_implicit_gemm_f16f16"],
    "elementwise": [ELEMENTWISE.format("CUDAFunctor_add<float>"), "triton_poi_fused_add_addmm_moe_forward_0"],
    "other": ["my_kernel", "void fbgemm_gpu::bounds_check(int)", "void mine<float>(float*)", ""],
}


@pytest.mark.parametrize(("category", "name"), [(c, name) for c, names in KERNELS.items() for name in names])
def test_category(category, name):
    assert categorise("kernel", name) == category


def test_an_unknown_name_takes_its_operators_category():
    assert categorise("kernel", "my_kernel", "aten::addmm") == "gemm"
    assert categorise("kernel", "my_kernel", "mine::thing") == "other"


@pytest.mark.parametrize(
    ("name", "short"),
    [
        (
            "Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT128x256x32_MI16x16x1_SN_LDSB1",
            "Cijk_Alik_Bljk_BBS_MT128x256x32",
        ),
        (
            ELEMENTWISE.format("BinaryFunctor<float, at::native::binary_internal::MulFunctor<float> >"),
            "elementwise[MulFunctor]",
        ),
        (
            "std::enable_if<(8>0), void>::type vllm::fused_add_rms_norm_kernel<float, 8>(float*)",
            "vllm::fused_add_rms_norm_kernel",
        ),
        ("void (anonymous namespace)::softmax_warp_forward<float, 9>(float*)", "softmax_warp_forward"),
        ("_ZN5aiter24add_rmsnorm_quant_kernelIDF16bLi64EEEvPT0_", "aiter::add_rmsnorm_quant_kernel"),
        ("_ZN7ck_tile6kentryILi1ENS_12Rmsnorm2dFwdINS_3FooEEEEEvv.kd", "ck_tile::kentry[Rmsnorm2dFwd]"),
        ("triton_poi_fused__to_copy_add_unsqueeze_view_17", "triton_poi_fused_add_17"),
        ("Memcpy HtoD (Pageable -> Device)", "Memcpy HtoD (Pageable -> Device)"),
    ],
)
def test_short_name(name, short):
    assert short_name(name) == short

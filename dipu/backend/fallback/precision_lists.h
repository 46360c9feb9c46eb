// The exceptions to the rule that the fallback computes a 16-bit op in float32.
//
// A name stands for all of an op's overloads, in place too. An op may join the first two lists only
// if the `precision_` suites of tests/opinfo still pass with it there.
#pragma once

#include <string_view>

namespace dipu::backend::precision_lists {

// They move, choose or compare values, or their meaning depends on the dtype. CUDA, too, compares
// a tensor with a number in the tensor's dtype, and refuses to fill with one that overflows it.
inline constexpr std::string_view kExact =
    "_aminmax _amp_foreach_non_finite_check_and_unscale _assert_async _conj_physical "
    "_cummax_helper _cummin_helper _functional_assert_async _jagged_to_padded_dense_forward "
    "_local_scalar_dense _nested_from_padded _nested_from_padded_and_nested_example "
    "_nested_select_backward _nested_tensor_from_mask _nested_tensor_from_mask_left_aligned "
    "_padded_dense_to_jagged_forward _sparse_mask_projection _spdiags _stack _to_sparse "
    "_to_sparse_bsc _to_sparse_bsr _to_sparse_csc _to_sparse_csr _unique _unique2 "
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d abs "
    "adaptive_max_pool2d adaptive_max_pool3d all amax amin aminmax any argmax argmin bernoulli "
    "bincount bucketize cat ceil channel_shuffle complex conj_physical copysign count_nonzero "
    "embedding eq equal eye fill flip floor fmax fmin frexp gather ge gt hash_tensor heaviside "
    "im2col index index_copy index_fill index_select isin isinf isnan isneginf isposinf kthvalue "
    "le logical_and logical_not logical_or logical_xor lt masked_fill masked_scatter masked_select "
    "max max_pool2d_with_indices max_pool3d_with_indices max_unpool2d max_unpool3d maximum median "
    "min minimum mode nan_to_num nanmedian narrow_copy native_channel_shuffle ne neg nextafter "
    "nonzero nonzero_static random randperm reflection_pad1d reflection_pad2d reflection_pad3d "
    "relu replication_pad1d replication_pad2d replication_pad3d roll searchsorted select_copy sign "
    "signbit sort sparse_mask take to_mkldnn to_padded_tensor topk tril triu trunc "
    "unique_consecutive unique_dim unique_dim_consecutive upsample_nearest1d upsample_nearest2d "
    "upsample_nearest3d where zero";

// The CPU computes these in float32 for real, dense tensors, but first rounds any number.
inline constexpr std::string_view kExactWithoutNumbers =
    "add cos div gelu gelu_backward mul sigmoid silu silu_backward sin sub tanh threshold_backward";

// CUDA refuses 16 bits too, and so the CPU's error stays.
inline constexpr std::string_view kRefusing =
    "_cholesky_solve_helper _linalg_det _linalg_eigh _linalg_eigvals _linalg_slogdet "
    "_linalg_solve_ex _linalg_svd linalg_cholesky_ex linalg_eig linalg_eigvals linalg_inv_ex "
    "linalg_ldl_factor_ex linalg_ldl_solve linalg_lstsq linalg_qr quantize_per_channel "
    "quantize_per_tensor quantize_per_tensor_dynamic";

// Beside 16-bit tensors they take float32 ones, such as statistics. The first argument has the
// results' dtype. Only the first result of a forward is rounded.
inline constexpr std::string_view kWithWideStatistics =
    "_fused_adagrad _fused_adam _fused_adamw _fused_sgd "
    "_scaled_dot_product_flash_attention_for_cpu "
    "_scaled_dot_product_flash_attention_for_cpu_backward "
    "_scaled_dot_product_fused_attention_overrideable "
    "_scaled_dot_product_fused_attention_overrideable_backward _weight_norm_interface "
    "_weight_norm_interface_backward";

// They cast their input to the dtype that is asked for. Other ops may refuse to narrow it.
inline constexpr std::string_view kCasting = "cumprod cumsum mean nansum prod sum";

}  // namespace dipu::backend::precision_lists

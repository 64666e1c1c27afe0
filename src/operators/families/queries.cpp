// Operators that give a Python value for a tensor, and checks.
#include "operators/families/families.h"

namespace cfopt::forms {
namespace {

void emitItem(Call& call) {
  const Expr value = call.view(0).load();
  const c10::TypeKind wanted = call.node()->output()->type()->kind();
  if (wanted == c10::TypeKind::IntType && value.isFloat()) call.code().require(fitsIn(value, at::kLong));
  const Type type = wanted == c10::TypeKind::IntType     ? Type::I64
                    : wanted == c10::TypeKind::FloatType ? Type::F64
                                                         : Type::Bool;
  call.results()[0] = numberFrom(value.to(type));
}

}  // namespace

Rows queryRows() {
  constexpr uint32_t kReads = kReadsData | kNoGradient;
  constexpr uint32_t kAsks = kIgnoresSizes | kNoGradient;
  return {
      // Specialising writes tolist as a read of each element.
      {"item Bool Int Float IntImplicit FloatImplicit ScalarImplicit is_nonzero _local_scalar_dense prim::tolist",
       kReads, emitItem},
      {"Complex ComplexImplicit _tensor_to_list _choose_qparams_per_tensor __contains__", kReads},
      {"size sym_size len numel sym_numel is_signed is_same_size prim::shape", kReadsMetadata},
      {"dim element_size is_floating_point is_complex result_type prim::dtype prim::layout prim::is_sparse "
       "prim::is_quantized prim::is_nested prim::is_mkldnn prim::is_meta prim::device prim::is_cuda prim::is_cpu",
       kAsks | kReadsMetadata},
      {"prim::requires_grad", kAsks | kReadsMode | kRearranges | kChangesLayout},
      {"is_leaf is_grad_enabled set_grad_enabled", kReadsMode},
      {"warn", 0, [](Call& call) { call.code().warn(call[0].toStringRef()); }},
      {"cf::check", 0, [](Call& call) { call.code().require(call.view(0).load()); }},
  };
}

}  // namespace cfopt::forms

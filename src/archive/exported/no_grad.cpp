#include "archive/exported/no_grad.h"

#include <torch/csrc/jit/frontend/resolver.h>

namespace cfopt::exported {

c10::ClassTypePtr noGradClass(const std::shared_ptr<torch::jit::CompilationUnit>& unit) {
  constexpr const char* kMethods = R"script(
def __init__(self) -> None:
    self.prev = False

def __enter__(self) -> None:
    self.prev = torch.is_grad_enabled()
    torch.set_grad_enabled(False)

def __exit__(self, exc_type: Any, exc_value: Any, traceback: Any) -> None:
    torch.set_grad_enabled(self.prev)
)script";
  const c10::QualifiedName name("__torch__.torch.autograd.grad_mode.no_grad");
  if (c10::ClassTypePtr known = unit->get_class(name)) return known;
  c10::ClassTypePtr type = c10::ClassType::create(name, unit);
  unit->register_type(type);
  const torch::jit::SimpleSelf self(type);
  unit->define(name, kMethods, torch::jit::nativeResolver(), &self);
  return type;
}

}  // namespace cfopt::exported

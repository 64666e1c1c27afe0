// LLVM's code generators.
#pragma once

#include <memory>
#include <string>

namespace llvm {
class Module;
class TargetMachine;
}  // namespace llvm

namespace cfopt::codegen {

class Target {
 public:
  /// An empty name means this machine. Both throw Error for a name that LLVM does not know.
  static Target cpu(const std::string& name);
  static Target gpu(const std::string& architecture);

  bool has(const std::string& feature) const;
  /// The processor and all its features.
  std::string identity() const;
  std::string name() const;

  void configure(llvm::Module& module) const;
  /// LLVM's own -O2 pipeline.
  void optimise(llvm::Module& module) const;
  void lowerCoroutines(llvm::Module& module) const;
  std::string assembly(llvm::Module& module) const { return generate(module, false); }
  std::string object(llvm::Module& module) const { return generate(module, true); }

 private:
  Target(const std::string& triple, const std::string& name, const std::string& features);
  std::string generate(llvm::Module& module, bool binary) const;

  std::shared_ptr<llvm::TargetMachine> machine_;
};

/// Code for `module` is then generated with no sinking and no scheduling.
void keepInstructionOrder(llvm::Module& module);

/// Throws Error unless `name` is an identifier.
void requireFunctionName(const std::string& name);

}  // namespace cfopt::codegen

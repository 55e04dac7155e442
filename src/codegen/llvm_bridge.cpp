#include "codegen/llvm_bridge.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>

#include <array>
#include <cstring>
#include <memory>
#include <mutex>

namespace {

constexpr const char* triple = "x86_64-unknown-linux-gnu";

template <class Opaque>
using Owned = std::unique_ptr<Opaque, void (*)(Opaque*)>;

void initialise() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  // The text arrives with its addresses already hoisted and its tiles in a good order. Reworking them
  // costs compile time and registers. These options reach no other LLVM, since this one is private.
  constexpr std::array options{"strop", "-disable-lsr", "-enable-misched=false", "-x86-cmov-converter=false"};
  LLVMParseCommandLineOptions(options.size(), options.data(), nullptr);
}

/// One for each thread. The function's own attributes choose the instruction set.
LLVMTargetMachineRef target_machine() {
  static std::once_flag initialised;
  std::call_once(initialised, initialise);
  thread_local const Owned<LLVMOpaqueTargetMachine> machine(
      LLVMCreateTargetMachine(LLVMGetTargetFromName("x86-64"), triple, "x86-64", "", LLVMCodeGenLevelDefault,
                              LLVMRelocPIC, LLVMCodeModelSmall),
      LLVMDisposeTargetMachine);
  return machine.get();
}

}  // namespace

bool strop_llvm_compile(const char* text, size_t size, bool assembly, StropReceive receive, void* receiver) {
  char* message = nullptr;
  const auto report = [&] {
    receive(receiver, message, std::strlen(message));
    LLVMDisposeMessage(message);
    return false;
  };
  // A context keeps every constant and type that it has seen, so each module gets a new one.
  const Owned<LLVMOpaqueContext> context(LLVMContextCreate(), LLVMContextDispose);
  LLVMModuleRef module = nullptr;  // the context owns it
  LLVMMemoryBufferRef source = LLVMCreateMemoryBufferWithMemoryRangeCopy(text, size, "kernel");
  if (LLVMParseIRInContext(context.get(), source, &module, &message) != 0) return report();
  if (LLVMVerifyModule(module, LLVMReturnStatusAction, &message) != 0) return report();
  LLVMDisposeMessage(message);
  LLVMSetTarget(module, triple);

  LLVMMemoryBufferRef output = nullptr;
  const LLVMCodeGenFileType form = assembly ? LLVMAssemblyFile : LLVMObjectFile;
  if (LLVMTargetMachineEmitToMemoryBuffer(target_machine(), module, form, &message, &output) != 0)
    return report();
  const Owned<LLVMOpaqueMemoryBuffer> result(output, LLVMDisposeMemoryBuffer);
  receive(receiver, LLVMGetBufferStart(output), LLVMGetBufferSize(output));
  return true;
}

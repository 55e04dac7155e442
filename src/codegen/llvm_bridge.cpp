#include "codegen/llvm_bridge.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm/Support/ErrorHandling.h>

#include <array>
#include <cstring>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>

namespace {

template <class Opaque>
using Owned = std::unique_ptr<Opaque, void (*)(Opaque*)>;

void initialise() {
  // Left to itself, LLVM ends the process in both cases.
  llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
  llvm::install_fatal_error_handler(
      [](void*, const char* reason, bool) { throw std::runtime_error(reason); });
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  // The text arrives with its addresses already hoisted and its tiles in a good order. Reworking them
  // costs compile time and registers. These options reach no other LLVM, since this one is private.
  constexpr std::array options{"strop", "-disable-lsr", "-enable-misched=false", "-x86-cmov-converter=false",
                               "-x86-machine-combiner=false"};
  LLVMParseCommandLineOptions(options.size(), options.data(), nullptr);
}

/// One for each thread and architecture. The function's own attributes choose the instruction set.
LLVMTargetMachineRef target_machine(const std::string& triple) {
  thread_local std::map<std::string, Owned<LLVMOpaqueTargetMachine>> machines;
  if (!machines.contains(triple)) {
    const bool is_x86 = triple.starts_with("x86_64");
    LLVMTargetMachineRef machine = LLVMCreateTargetMachine(
        LLVMGetTargetFromName(is_x86 ? "x86-64" : "aarch64"), triple.c_str(), is_x86 ? "x86-64" : "generic",
        "", LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall);
    machines.try_emplace(triple, machine, LLVMDisposeTargetMachine);
  }
  return machines.at(triple).get();
}

StropStatus compile_in(LLVMContextRef context, std::string_view text, bool assembly, std::string& result) {
  [[maybe_unused]] static const bool initialised = (initialise(), true);
  char* message = nullptr;
  const auto rejected = [&] {
    result = message;
    LLVMDisposeMessage(message);
    return StropStatus::rejected;
  };
  LLVMModuleRef module = nullptr;  // the context owns it
  LLVMMemoryBufferRef source = LLVMCreateMemoryBufferWithMemoryRangeCopy(text.data(), text.size(), "kernel");
  if (source == nullptr) throw std::bad_alloc();
  if (LLVMParseIRInContext(context, source, &module, &message) != 0) return rejected();
  if (LLVMVerifyModule(module, LLVMReturnStatusAction, &message) != 0) return rejected();
  LLVMDisposeMessage(message);
  LLVMTargetMachineRef machine = target_machine(LLVMGetTarget(module));

  LLVMMemoryBufferRef output = nullptr;
  const LLVMCodeGenFileType form = assembly ? LLVMAssemblyFile : LLVMObjectFile;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine, module, form, &message, &output) != 0) return rejected();
  if (output == nullptr) throw std::bad_alloc();
  const Owned<LLVMOpaqueMemoryBuffer> owned(output, LLVMDisposeMemoryBuffer);
  result.assign(LLVMGetBufferStart(output), LLVMGetBufferSize(output));
  return StropStatus::done;
}

}  // namespace

/// A context keeps every constant and type that it has seen, so each module gets a new one. LLVM does not
/// clean up after an exception, so its context is then left alone.
StropStatus strop_llvm_compile(const char* text, size_t size, bool assembly, StropReceive receive,
                               void* receiver) {
  try {
    std::string result;
    LLVMContextRef context = LLVMContextCreate();
    const StropStatus status = compile_in(context, {text, size}, assembly, result);
    LLVMContextDispose(context);
    receive(receiver, result.data(), result.size());
    return status;
  } catch (const std::bad_alloc&) {
    return StropStatus::out_of_memory;
  } catch (const std::runtime_error& error) {
    receive(receiver, error.what(), std::strlen(error.what()));
    return StropStatus::rejected;
  }
}

"""The tile dialect to LLVM IR. Code generation spells decisions out and makes none."""

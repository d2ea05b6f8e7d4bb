"""From the graph to LLVM IR."""

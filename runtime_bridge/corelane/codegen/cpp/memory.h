// The memory of intermediate tensors. Blocks are kept from one call to the next, since a fresh
// page costs a fault, and are freed after a call that did not use them.
#pragma once
#include "scalars.h"

extern "C" int posix_memalign(void**, __SIZE_TYPE__, __SIZE_TYPE__);
extern "C" void free(void*);

// Its initial state is all zeros.
class Workspace {
  struct alignas(64) Block {
    Block* next;
    Block* next_free;
    i64 bytes;
    bool was_used;
  };
  Block* blocks;
  Block* free_blocks;  // The most recently released comes first, as it is likely to be in cache.

  static bool suits(const Block& block, i64 bytes) {
    // A block that was larger or reused would hide a stray access from the sanitizer.
    if (__has_feature(address_sanitizer)) return false;
    return bytes <= block.bytes && block.bytes <= 2 * bytes + 256;
  }

 public:
  // Null if there is not enough memory.
  void* allocate(i64 bytes) {
    Block** link = &free_blocks;
    while (*link && !suits(**link, bytes)) link = &(*link)->next_free;
    Block* block = *link;
    if (block) {
      *link = block->next_free;
    } else {
      if (bytes >= 1ll << 48 ||
          posix_memalign((void**)&block, alignof(Block), sizeof(Block) + bytes))
        return nullptr;
      block->next = blocks, block->bytes = bytes, blocks = block;
    }
    block->was_used = true;
    return block + 1;
  }

  void release(void* data) {
    Block* block = static_cast<Block*>(data) - 1;
    block->next_free = free_blocks, free_blocks = block;
  }

  // Release every block, and free those that have not been used since the last reset.
  void reset() {
    free_blocks = nullptr;
    for (Block** link = &blocks; Block* block = *link;) {
      if (block->was_used) {
        block->was_used = false, link = &block->next;
        release(block + 1);
      } else {
        *link = block->next;
        free(block);
      }
    }
  }
};

"""Apple's `.aimodel`, read and written through coreai-core, which runs in a child process."""

"""The commands. Each reads its files, calls the library and writes its result."""

"""The commands. Each reads its files, calls the documents and writes its result."""

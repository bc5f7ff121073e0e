"""Direct corpus interaction: a corpus as text files, and safe ways to grep, read and run commands in it."""

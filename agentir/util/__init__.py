"""Text, atomic files, progress and threads: what every part needs."""

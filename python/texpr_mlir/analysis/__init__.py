"""Questions about programs. Nothing here changes the IR."""

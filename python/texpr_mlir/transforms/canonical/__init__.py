"""Give a schedule one form, however it came about, so that printing it and reading it back changes nothing."""

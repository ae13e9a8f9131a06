"""Ways to read and to change loops, statements and guards, which passes of several stages share."""

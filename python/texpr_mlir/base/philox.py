"""The constants of Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011)."""

ROUNDS = 10
MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
STEPS = 0x9E3779B9, 0xBB67AE85  # Of the two words of the key, from round to round.

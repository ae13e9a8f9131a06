"""Follow what partial tiles read beyond their tensors, for `check/mask_overhang.py`."""

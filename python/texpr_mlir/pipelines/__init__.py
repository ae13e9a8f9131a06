"""The order of passes, and the driver that runs them."""

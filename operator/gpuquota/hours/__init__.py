"""GPU-hours: metering what is held, the ledger that stores it, and reports from it."""

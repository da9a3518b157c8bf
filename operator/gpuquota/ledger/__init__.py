"""Metering, the stored ledger of GPU-hours, and reports from it."""

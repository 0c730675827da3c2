"""Scenarios that need a whole machine: logins, systemd, reboots and power cuts."""

"""Runs the same seeded traffic directly against Redis and through sidecars, on real clients, and compares the two.

It sees keepwarm only as an application does. To add a case, write a function in scenarios.py, and any new limit in
bounds.py. application.py describes what the programs in apps/ must do.
"""

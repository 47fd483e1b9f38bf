"""Tests as an application would write them, with the fixtures of gridctx's pytest plugin."""

"""Keeps LLM prompt caches warm for as long as that pays."""

__version__ = "0.1.0"

"""Recipes for `pack`: MindFormers-style configs, their handlers, and the templates that turn records into tokens."""

from .handlers import BaseInstructDataHandler

__all__ = ["BaseInstructDataHandler"]

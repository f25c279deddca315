"""The command line, over the public API. Nothing heavy is imported until a command runs."""

from hgw._cli.commands import app

__all__ = ["app"]

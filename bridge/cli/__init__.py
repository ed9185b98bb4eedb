"""The `kbridge` command. `app` lists the commands, and heavy imports wait until one runs."""

from bridge.cli.app import main

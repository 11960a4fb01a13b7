"""`spamtune completion`."""

import click

from spamtune.cli._options import common_options
from spamtune.output import print_json


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@common_options
def command(config: object, as_json: bool, shell: str) -> None:
    """Print the script for Tab completion in your shell.

    \b
    Examples:
      echo 'eval "$(spamtune completion bash)"' >> ~/.bashrc
      echo 'eval "$(spamtune completion zsh)"' >> ~/.zshrc
      spamtune completion fish > ~/.config/fish/completions/spamtune.fish
    """
    from click.shell_completion import get_completion_class

    root = click.get_current_context().find_root().command
    completion = get_completion_class(shell)
    assert completion
    script = completion(root, {}, "spamtune", "_SPAMTUNE_COMPLETE").source()
    if as_json:
        print_json({"shell": shell, "script": script})
    else:
        print(script)

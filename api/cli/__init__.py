"""The `benday` command. Each subcommand imports what it needs when it runs, so help is quick."""

import sys
from typing import Annotated

import typer

from ...support.errors import BendayError
from . import compile, evaluate, export, inspect, profile, run, train
from .common import note, with_flag_groups

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(with_flag_groups(run.run))
app.command()(with_flag_groups(train.train))
app.command()(with_flag_groups(evaluate.evaluate))
app.command()(with_flag_groups(compile.compile))
app.command()(with_flag_groups(export.export))
app.command()(with_flag_groups(profile.profile))
app.command()(inspect.inspect)


def _show_version(wanted: bool) -> None:
    if wanted:
        from benday import __version__

        print(f"benday {__version__}")
        raise typer.Exit


@app.callback()
def _benday(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Train and run ONNX models on CPUs."""


def main() -> None:
    try:
        app(prog_name="benday")
    except (BendayError, MemoryError) as error:
        note(f"error: {str(error) or 'there is not enough memory'}")
        sys.exit(1)

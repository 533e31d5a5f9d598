"""`python -m benday` is the `benday` command."""

from benday.api.cli import main

main()

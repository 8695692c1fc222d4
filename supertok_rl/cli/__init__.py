"""The `supertok` command: a file per verb."""

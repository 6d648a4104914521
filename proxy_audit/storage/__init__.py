"""The run folder and its formats. docs/formats.md describes them."""
